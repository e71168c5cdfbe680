#include "spotweld/cpu/memory_hints.h"

namespace spotweld::cpu {

void add_memory_hints(Kernel& /*kernel*/, const Schedule& /*schedule*/) {}

}  // namespace spotweld::cpu
