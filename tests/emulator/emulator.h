// A stand-in for NVIDIA's driver and NVRTC, for tests. It is one shared library with their entry
// points, which cuda::substitute_driver opens. These further functions steer and observe it.
//
// Devices 0 and 1 have the properties of an A100 and an H100. Device 2 has two multiprocessors, so
// that small inputs take the paths of large ones. Any address is a stream. Work is done before the
// call that enqueues it returns, and a kernel's fault is that call's error.
#pragma once
#include <cstdint>

#pragma GCC visibility push(default)
extern "C" {

/// Makes host memory count as a device's. It replaces what it overlaps, unless that was lent since
/// the last launch too.
void emulator_lend(const void* data, int64_t bytes, int device);
void emulator_forget_lent();

/// Of a grid's blocks, and of a block's threads. Varying, the default, takes the others in turn.
enum class EmulatorOrder : int { Varying, Forward, Reverse, Shuffled };
void emulator_set_order(EmulatorOrder order, uint64_t seed);

/// While held, work waits until something synchronises with it. Letting go does what is left,
/// and returns null or its fault.
const char* emulator_hold(bool held);

struct EmulatorLaunch {
  int64_t device;
  int64_t stream;
  int64_t blocks;
  int64_t threads;
  /// Of global memory, as the source asks: there is no cache.
  int64_t bytes_loaded;
  int64_t bytes_stored;
  int64_t wide_bytes;  ///< Those of both that moved 16 at a time.
};
/// Removes the oldest launch from the log, which keeps the last 65,536. False if there is none.
bool emulator_take_launch(EmulatorLaunch* launch);
int64_t emulator_launch_count();

/// How often the host has had to wait for a device.
int64_t emulator_synchronizations();
/// The blocks of memory that the driver has handed out and not had back.
int64_t emulator_allocations();
/// The device whose context is current on this thread, or -1.
int emulator_current_device();

/// As PyTorch captures by default: in global mode.
void emulator_begin_capture(void* stream);
/// A graph's number, or 0 if a forbidden call spoiled the capture.
int emulator_end_capture(void* stream);
/// Null, or the fault of one of its kernels.
const char* emulator_replay(int graph);
}
#pragma GCC visibility pop
