#include "spotweld/runtime/stats.h"

namespace spotweld {

Stats& stats() {
  static Stats counters;
  return counters;
}

}  // namespace spotweld
