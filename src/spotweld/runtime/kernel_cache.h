#pragma once
#include <memory>

#include "spotweld/kernel/target.h"

namespace spotweld {

/// The second level of the cache: machine code by a kernel's structure, for the whole process. New
/// sizes and numbers, and the same layer met again, find their code here.
std::shared_ptr<const Code> code_for(const Launch& launch);

}  // namespace spotweld
