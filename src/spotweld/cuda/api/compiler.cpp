#include "spotweld/cuda/api/compiler.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <mutex>
#include <sstream>
#include <utility>

#include "spotweld/cuda/api/abi.h"
#include "spotweld/cuda/api/libraries.h"

namespace spotweld::cuda {
namespace {

constexpr int kOldestMajor = 12;

struct Nvrtc : abi::NvrtcFunctions {
  void call(const auto& entry, auto... arguments) const {
    if (const abi::Result result = entry.call(arguments...); result != abi::kSuccess)
      fail(ErrorKind::Runtime, "{} failed with {}", entry.name, error_name(result));
  }
};

/// One source, compiled.
class Program {
 public:
  Program(const Nvrtc& nvrtc, std::string_view source, const std::vector<std::string>& options)
      : nvrtc_(nvrtc), handle_(nullptr, Destroy{&nvrtc}) {
    abi::Handle handle = nullptr;
    nvrtc.call(nvrtc.create, &handle, std::string(source).c_str(), "kernel.cu", 0, nullptr,
               nullptr);
    handle_.reset(handle);

    std::vector<const char*> pointers;
    for (const std::string& option : options) pointers.push_back(option.c_str());
    const abi::Result result =
        nvrtc.compile.call(handle, static_cast<int>(pointers.size()), pointers.data());
    if (result != abi::kSuccess) {
      fail(result == abi::kCompilationFailed ? ErrorKind::Internal : ErrorKind::Runtime,
           "NVRTC failed with {}:\n{}", nvrtc.error_name(result), log());
    }
  }

  std::string log() const { return text(read(nvrtc_.log_bytes, nvrtc_.log)); }
  std::string ptx() const { return text(read(nvrtc_.ptx_bytes, nvrtc_.ptx)); }
  std::string cubin() const { return read(nvrtc_.cubin_bytes, nvrtc_.cubin); }

 private:
  struct Destroy {
    const Nvrtc* nvrtc;
    void operator()(abi::Handle handle) const { nvrtc->destroy.call(&handle); }
  };

  std::string read(const auto& count, const auto& copy) const {
    size_t bytes = 0;
    nvrtc_.call(count, handle_.get(), &bytes);
    std::string content(bytes, '\0');
    nvrtc_.call(copy, handle_.get(), content.data());
    return content;
  }

  static std::string text(const std::string& terminated) { return terminated.c_str(); }

  const Nvrtc& nvrtc_;
  std::unique_ptr<void, Destroy> handle_;
};

/// The number that ends where `unit` starts, or 0.
int number_before(std::string_view line, std::string_view unit) {
  const size_t end = line.find(unit);
  if (end == std::string_view::npos || end == 0) return 0;
  const size_t start = line.find_last_not_of("0123456789", end - 1) + 1;
  int number = 0;
  std::from_chars(line.data() + start, line.data() + end, number);
  return number;
}

/// Reads the lines that follow each "Compiling entry function 'name' for 'sm_80'". Functions that
/// were not inlined follow their caller, and count towards it.
std::vector<Usage> usage_in(const std::string& log) {
  constexpr std::string_view kEntry = "Compiling entry function '";
  std::vector<Usage> usage;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    if (const size_t at = line.find(kEntry); at != std::string::npos) {
      const size_t start = at + kEntry.size();
      usage.push_back({.entry = line.substr(start, line.find('\'', start) - start)});
    } else if (!usage.empty()) {
      Usage& entry = usage.back();
      entry.registers += number_before(line, " registers");
      entry.shared_bytes += number_before(line, " bytes smem");
      entry.stack_bytes += number_before(line, " bytes stack frame");
      entry.spilled_bytes +=
          number_before(line, " bytes spill stores") + number_before(line, " bytes spill loads");
    }
  }
  return usage;
}

}  // namespace

struct Compiler::State {
  Nvrtc nvrtc;
  std::pair<int, int> version;
  std::vector<int> architectures;  ///< Ascending.
  std::string identity;

  /// The newest that a device of `architecture` can run.
  int nearest(int architecture) const {
    const auto later = std::ranges::upper_bound(architectures, architecture);
    if (later == architectures.begin()) {
      fail(ErrorKind::Runtime,
           "NVRTC {}.{} cannot compile for sm_{}, which is too old for it. Use a build of PyTorch "
           "for an earlier CUDA",
           version.first, version.second, architecture);
    }
    return *(later - 1);
  }

  std::vector<std::string> options(std::string_view kind, int architecture) const {
    std::vector<std::string> options{fmt::format("--gpu-architecture={}_{}", kind, architecture),
                                     "--std=c++17", "--fmad=false"};
    if (kind == "sm") options.emplace_back("--ptxas-options=-v");
    // Leaves out declarations of textures and of the runtime, which take time to parse.
    if (version >= std::pair(12, 4)) options.emplace_back("--minimal");
    // We have a cache of our own, and NVRTC's would start the driver.
    if (version >= std::pair(12, 9)) options.emplace_back("--no-cache");
    return options;
  }
};

const Compiler& Compiler::installed(int newest_major) {
  static std::mutex mutex;
  static auto* const found = new std::map<int, std::unique_ptr<Compiler>>;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<Compiler>& compiler = (*found)[newest_major];
  if (!compiler) compiler = std::make_unique<Compiler>(find_nvrtc(kOldestMajor, newest_major));
  return *compiler;
}

Compiler::Compiler(const std::string& library) {
  auto state = std::make_unique<State>();
  Nvrtc& nvrtc = state->nvrtc;
  void* error_name = open_functions(nvrtc, library, "NVRTC").symbol("nvrtcGetErrorString");
  if (error_name == nullptr) fail(ErrorKind::Runtime, "{} has no nvrtcGetErrorString", library);
  nvrtc.error_name = reinterpret_cast<decltype(nvrtc.error_name)>(error_name);

  auto& [major, minor] = state->version;
  nvrtc.call(nvrtc.version, &major, &minor);
  const std::string file = SharedLibrary::file_of(error_name);
  load_nvrtc_builtins(file, major, minor);
  // Patch releases report the same version, and are told apart by their size.
  std::error_code ignored;
  state->identity = fmt::format("NVRTC {}.{} ({} bytes)", major, minor,
                                std::filesystem::file_size(file, ignored));

  int count = 0;
  nvrtc.call(nvrtc.architecture_count, &count);
  state->architectures.resize(count);
  nvrtc.call(nvrtc.architectures, state->architectures.data());
  state_ = std::move(state);
}

Compiler::~Compiler() = default;

const std::string& Compiler::identity() const { return state_->identity; }

Binary Compiler::compile(std::string_view source, int architecture) const {
  if (state_->nearest(architecture) != architecture) return {ptx(source, architecture), {}};
  std::vector<std::string> options = state_->options("sm", architecture);
  const auto assemble = [&] {
    const Program program(state_->nvrtc, source, options);
    return Binary{program.cubin(), usage_in(program.log())};
  };
  Binary binary = assemble();
  if (std::ranges::none_of(binary.usage, &Usage::spilled_bytes)) return binary;
  // The assembler spills a little to fit one more block on a multiprocessor, unless one will do.
  // Earlier versions cannot be told so.
  if (state_->version < std::pair(12, 4)) return binary;
  options.emplace_back("--ptxas-options=--minnctapersm=1");
  return assemble();
}

std::string Compiler::ptx(std::string_view source, int architecture) const {
  return Program(state_->nvrtc, source, state_->options("compute", state_->nearest(architecture)))
      .ptx();
}

}  // namespace spotweld::cuda
