// The driver's entry points, and the emulator's own.
#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <deque>
#include <mutex>
#include <utility>
#include <vector>

#include "emulator.h"
#include "fault.h"
#include "global_memory.h"
#include "grid.h"
#include "host_compiler.h"
#include "shared_memory.h"
#include "streams.h"

namespace emulator {

/// A device, and its primary context.
struct Model {
  const char* name;
  int major;
  int multiprocessors;
};

struct Module {
  int device;
  void* library;
  std::string source_file;
};

struct Function {
  const Module* module;
  const Entry* entry;
  std::string name;
};

namespace {

using Address = unsigned long long;

constexpr std::array kModels{Model{"Emulated A100", 8, 108}, Model{"Emulated H100", 9, 132},
                             Model{"Emulated small GPU", 8, 2}};
constexpr size_t kMostArgumentBytes = 4096;
constexpr size_t kMostLogged = 65536;
constexpr int kRelaxed = 2;

struct State {
  std::mutex mutex;
  bool initialized = false;
  GlobalMemory memory;
  Streams streams;
  std::deque<Module> modules;
  std::deque<Function> functions;
  EmulatorOrder order = EmulatorOrder::Varying;
  uint64_t seed = 0;
  int64_t launches = 0;
  std::deque<EmulatorLaunch> log;
};

State& state = *new State;
thread_local std::vector<const Model*> contexts;
thread_local int capture_mode = 0;
thread_local std::string last_fault;

int attempt(const auto& action) {
  const std::scoped_lock lock(state.mutex);
  try {
    if (!state.initialized) fault(kNotInitialized, "cuInit has not been called");
    action();
    return kSuccess;
  } catch (const Fault& fault) {
    last_fault = fault.message;
    return fault.status;
  }
}

auto locked(const auto& action) {
  const std::scoped_lock lock(state.mutex);
  return action();
}

const Model& model(int device) {
  if (device < 0 || device >= std::ssize(kModels)) fault(kInvalidDevice, "no device {}", device);
  return kModels[device];
}

int current_device() {
  if (contexts.empty()) fault(kInvalidContext, "no context is current on this thread");
  return emulator_current_device();
}

/// Starts a call that no stream orders, which CUDA calls potentially unsafe.
int unordered(const char* deed) {
  if (capture_mode != kRelaxed) state.streams.refuse_during_capture(deed);
  return current_device();
}

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

void free_after_waiting(Address address) {
  unordered("freeing memory");
  state.streams.synchronize_all();
  state.memory.free(address);
}

/// Reads the list of keys and values that ends a launch's parameters.
std::string argument_in(void** extra) {
  const char* data = nullptr;
  const size_t* bytes = nullptr;
  for (; extra != nullptr && extra[0] != nullptr; extra += 2) {
    if (extra[0] == pointer(1)) data = static_cast<const char*>(extra[1]);
    if (extra[0] == pointer(2)) bytes = static_cast<const size_t*>(extra[1]);
  }
  if (data == nullptr || bytes == nullptr)
    fault(kInvalidValue, "only a buffer of arguments is emulated");
  return {data, *bytes};
}

void run_now(const Function& function, const std::string& argument, int shared_bytes,
             EmulatorLaunch launch) {
  ++state.launches;
  const uint64_t seed = ++state.seed;
  const EmulatorOrder order =
      state.order == EmulatorOrder::Varying ? EmulatorOrder(1 + seed % 3) : state.order;
  Grid grid{function.entry, argument.data(), shared_bytes, order, seed, &state.memory, launch};
  try {
    run(grid);
  } catch (const Fault& caught) {
    fault(caught.status, "{}, in {}<<<{}, {}, {}>>> of {}", caught.message, function.name,
          launch.blocks, launch.threads, shared_bytes, function.module->source_file);
  }
  if (state.log.size() == kMostLogged) state.log.pop_front();
  state.log.push_back(grid.launch);
}

const char* name_of(int status) {
  switch (status) {
    case kSuccess: return "CUDA_SUCCESS";
    case kInvalidValue: return "CUDA_ERROR_INVALID_VALUE";
    case kOutOfMemory: return "CUDA_ERROR_OUT_OF_MEMORY";
    case kNotInitialized: return "CUDA_ERROR_NOT_INITIALIZED";
    case kInvalidDevice: return "CUDA_ERROR_INVALID_DEVICE";
    case kInvalidImage: return "CUDA_ERROR_INVALID_IMAGE";
    case kInvalidContext: return "CUDA_ERROR_INVALID_CONTEXT";
    case kInvalidHandle: return "CUDA_ERROR_INVALID_HANDLE";
    case kNotFound: return "CUDA_ERROR_NOT_FOUND";
    case kIllegalAddress: return "CUDA_ERROR_ILLEGAL_ADDRESS";
    case kOutOfResources: return "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES";
    case kTimeout: return "CUDA_ERROR_LAUNCH_TIMEOUT";
    case kMisalignedAddress: return "CUDA_ERROR_MISALIGNED_ADDRESS";
    case kLaunchFailed: return "CUDA_ERROR_LAUNCH_FAILED";
    case kCaptureUnsupported: return "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED";
    case kCaptureInvalidated: return "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED";
    default: return nullptr;
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned /*flags*/) {
  locked([] { state.initialized = true; });
  return kSuccess;
}

int cuDriverGetVersion(int* version) {
  *version = 13000;
  return kSuccess;
}

int cuGetErrorName(int status, const char** name) {
  *name = name_of(status);
  return *name != nullptr ? kSuccess : kInvalidValue;
}

/// Unlike NVIDIA's, this describes the calling thread's last fault.
int cuGetErrorString(int /*status*/, const char** text) {
  *text = last_fault.c_str();
  return kSuccess;
}

// Devices and contexts.

int cuDeviceGetCount(int* count) {
  return attempt([&] { *count = kModels.size(); });
}

int cuDeviceGet(int* device, int ordinal) {
  return attempt([&] { *device = static_cast<int>(&model(ordinal) - kModels.data()); });
}

int cuDeviceGetName(char* name, int bytes, int device) {
  return attempt([&] { std::snprintf(name, bytes, "%s", model(device).name); });
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  return attempt([&] {
    switch (attribute) {
      case 1: *value = kMostThreads; break;
      case 8: *value = kMostSharedBytes; break;
      case 16: *value = model(device).multiprocessors; break;
      case 39: *value = 2 * kMostThreads; break;
      case 75: *value = model(device).major; break;
      case 76: *value = 0; break;
      default: fault(kInvalidValue, "attribute {} is not emulated", attribute);
    }
  });
}

int cuDevicePrimaryCtxRetain(const Model** context, int device) {
  return attempt([&] { *context = &model(device); });
}

int cuCtxGetCurrent(const Model** context) {
  return attempt([&] { *context = contexts.empty() ? nullptr : contexts.back(); });
}

int cuCtxPushCurrent_v2(const Model* context) {
  return attempt([&] {
    if (context == nullptr) fault(kInvalidValue, "a null context");
    contexts.push_back(context);
  });
}

int cuCtxPopCurrent_v2(const Model** context) {
  return attempt([&] {
    *context = &model(current_device());
    contexts.pop_back();
  });
}

// Code.

int cuModuleLoadData(Module** module, const void* image) {
  return attempt([&] {
    const int device = unordered("loading a module");
    const std::string file = build(static_cast<const char*>(image));
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fault(kInvalidImage, "{}", dlerror());
    state.modules.push_back({device, library, file.substr(0, file.rfind('.')) + ".cpp"});
    *module = &state.modules.back();
  });
}

int cuModuleGetFunction(Function** function, const Module* module, const char* name) {
  return attempt([&] {
    unordered("loading a function");
    const void* entry = dlsym(module->library, fmt::format("emulator_entry_{}", name).c_str());
    if (entry == nullptr) fault(kNotFound, "the module has no entry named {}", name);
    state.functions.push_back({module, static_cast<const Entry*>(entry), name});
    *function = &state.functions.back();
  });
}

int cuLaunchKernel(const Function* function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                   unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                   void* stream, void** /*parameters*/, void** extra) {
  return attempt([&] {
    const int device = current_device();
    const Entry& entry = *function->entry;
    if (function->module->device != device)
      fault(kInvalidHandle, "launching device {}'s code on device {}", function->module->device,
            device);
    if (blocks_y != 1 || blocks_z != 1 || threads_y != 1 || threads_z != 1)
      fault(kInvalidValue, "only one dimension is emulated");
    if (blocks == 0 || blocks > INT32_MAX) fault(kInvalidValue, "a grid of {} blocks", blocks);
    if (threads == 0 || std::cmp_greater(threads, std::min(entry.most_threads, kMostThreads)))
      fault(kInvalidValue, "a block of {} threads, of {} at most", threads, entry.most_threads);
    if (shared_bytes > kMostSharedBytes)
      fault(kInvalidValue, "{} bytes of shared memory, of {} at most", shared_bytes,
            kMostSharedBytes);
    std::string argument = argument_in(extra);
    if (argument.size() != entry.argument_bytes || argument.size() > kMostArgumentBytes) {
      fault(kOutOfResources, "an argument of {} bytes, for a parameter of {} and a limit of {}",
            argument.size(), entry.argument_bytes, kMostArgumentBytes);
    }
    const EmulatorLaunch launch{device, reinterpret_cast<intptr_t>(stream), blocks, threads, 0, 0,
                                0};
    state.streams.submit(stream, [=, argument = std::move(argument)] {
      run_now(*function, argument, static_cast<int>(shared_bytes), launch);
    });
  });
}

// Memory.

int cuMemAlloc_v2(void** data, size_t bytes) {
  return attempt([&] { *data = state.memory.allocate(bytes, unordered("allocating memory")); });
}

int cuMemHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return attempt([&] {
    unordered("pinning memory");
    *data = state.memory.allocate(bytes, kEveryDevice);
  });
}

int cuMemFree_v2(Address address) {
  return attempt([&] { free_after_waiting(address); });
}

int cuMemFreeHost(Address address) {
  return attempt([&] { free_after_waiting(address); });
}

int cuMemAllocAsync(void** data, size_t bytes, void* stream) {
  return attempt([&] {
    const bool captured = state.streams.capture_status(stream) != 0;
    void* block =
        state.memory.allocate(bytes, captured ? current_device() : unordered("allocating memory"));
    if (captured) state.streams.submit(stream, [=] { std::memset(block, kPoison, bytes); });
    *data = block;
  });
}

int cuMemFreeAsync(Address address, void* stream) {
  return attempt([&] {
    if (state.streams.capture_status(stream) != 0) return;  // The graph keeps it.
    unordered("freeing memory");
    state.streams.submit(stream, [=] { state.memory.free(address); });
  });
}

int cuMemsetD8Async(Address address, unsigned char byte, size_t bytes, void* stream) {
  return attempt([&] {
    state.streams.submit(stream, [=, device = current_device()] {
      state.memory.check(address, bytes, device, "a fill stores");
      std::memset(pointer(address), byte, bytes);
    });
  });
}

int cuMemcpyAsync(Address to, Address from, size_t bytes, void* stream) {
  return attempt([&] {
    current_device();
    // What belongs to no device is pageable memory of the host's.
    const Range* source = state.memory.find(from);
    const Range* target = state.memory.find(to);
    if (source != nullptr) state.memory.check(from, bytes, source->device, "a copy loads");
    if (target != nullptr) state.memory.check(to, bytes, target->device, "a copy stores");
    if (source == nullptr && target == nullptr)
      fault(kInvalidValue, "a copy that involves no device");
    const Work copy = [=] { std::memmove(pointer(to), pointer(from), bytes); };
    if (source != nullptr && target != nullptr) return state.streams.submit(stream, copy);
    state.streams.synchronize(stream);
    copy();
  });
}

// Streams.

int cuStreamSynchronize(void* stream) {
  return attempt([&] {
    unordered("waiting for a stream");
    state.streams.synchronize(stream);
  });
}

int cuCtxSynchronize() {
  return attempt([&] {
    current_device();
    state.streams.refuse_during_capture("waiting for a device");
    state.streams.synchronize_all();
  });
}

int cuStreamIsCapturing(void* stream, int* status) {
  return attempt([&] { *status = state.streams.capture_status(stream); });
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  return attempt([&] { std::swap(*mode, capture_mode); });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace emulator

using emulator::locked;
using emulator::state;

void emulator_lend(const void* data, int64_t bytes, int device) {
  const auto begin = reinterpret_cast<uintptr_t>(data);
  locked([&] { state.memory.lend({begin, begin + bytes, device, state.launches}); });
}

void emulator_forget_lent() {
  locked([] { state.memory.forget_lent(); });
}

void emulator_set_order(EmulatorOrder order, uint64_t seed) {
  const std::scoped_lock lock(state.mutex);
  state.order = order;
  state.seed = seed;
}

const char* emulator_hold(bool held) {
  return emulator::attempt([&] { state.streams.hold(held); }) == 0 ? nullptr
                                                                   : emulator::last_fault.c_str();
}

bool emulator_take_launch(EmulatorLaunch* launch) {
  const std::scoped_lock lock(state.mutex);
  if (state.log.empty()) return false;
  *launch = state.log.front();
  state.log.pop_front();
  return true;
}

int64_t emulator_launch_count() {
  return locked([] { return state.launches; });
}

int64_t emulator_synchronizations() {
  return locked([] { return state.streams.synchronizations(); });
}

int64_t emulator_allocations() {
  return locked([] { return state.memory.allocations(); });
}

int emulator_current_device() {
  using emulator::contexts;
  return contexts.empty() ? -1 : static_cast<int>(contexts.back() - emulator::kModels.data());
}

void emulator_begin_capture(void* stream) {
  locked([&] { state.streams.begin_capture(stream); });
}

int emulator_end_capture(void* stream) {
  return locked([&] { return state.streams.end_capture(stream); });
}

const char* emulator_replay(int graph) {
  return emulator::attempt([&] { state.streams.replay(graph); }) == 0
             ? nullptr
             : emulator::last_fault.c_str();
}
