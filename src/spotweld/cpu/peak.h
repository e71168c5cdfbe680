#pragma once
#include "spotweld/platform/threads.h"

namespace spotweld::cpu {

/// Measures how many float32 operations a second these threads can do, when they do nothing but
/// multiply-adds in registers. It takes some tens of milliseconds.
double measure_peak_flops(Threads& threads);

}  // namespace spotweld::cpu
