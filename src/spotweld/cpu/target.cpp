#include "spotweld/cpu/target.h"

#include "spotweld/kernel/target.h"

namespace spotweld {

Target& cpu_target() {
  static Target target;
  return target;
}

}  // namespace spotweld
