#include "runner/files.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>
#include <random>
#include <sstream>

#include "runner/formats.h"

namespace spotweld::runner {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSafetensors = ".safetensors";

template <typename Parse>
auto read_file(const fs::path& path, Parse parse) try {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) throw UsageError("it is a directory");
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw UsageError(std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return parse(bytes.view());
} catch (const UsageError& error) {
  throw UsageError("cannot read " + path.string() + ": " + error.what());
}

std::string join(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : ", ") + name;
  return text.empty() ? "none" : text;
}

class Binder {
 public:
  explicit Binder(const std::vector<std::string>& names) : names_(names), bound_(names.size()) {}

  /// Gives the file's path.
  fs::path add(std::string given) {
    std::optional<std::string> name;
    std::error_code ignored;
    if (const size_t at = given.find('='); at != std::string::npos && !fs::exists(given, ignored)) {
      name = given.substr(0, at);
      given.erase(0, at + 1);
    }
    std::optional<std::string> key;
    if (const size_t at = given.rfind(std::string(kSafetensors) + ":"); at != std::string::npos) {
      key = given.substr(at + kSafetensors.size() + 1);
      given.resize(at + kSafetensors.size());
    }
    if (!given.ends_with(kSafetensors)) {
      bind(name, read_file(given, parse_npy));
      return given;
    }
    NamedArrays arrays = read_safetensors(given);
    if (!key && arrays.size() == 1 && (name || std::ranges::count(names_, arrays[0].first) == 0))
      key = arrays[0].first;
    if (!key) key = name;
    for (auto& [own, array] : arrays) {
      if (!key) {
        bind(own, std::move(array));
      } else if (key == own) {
        bind(name, std::move(array));
        return given;
      }
    }
    if (key) throw UsageError(given + " has no tensor " + *key);
    return given;
  }

  /// The tensors without a name go to the inputs that are left, in order.
  std::vector<Array> finish() {
    std::vector<Array> inputs;
    auto next = unnamed_.begin();
    for (size_t i = 0; i < names_.size(); ++i) {
      if (!bound_[i] && next == unnamed_.end())
        throw UsageError("the input " + names_[i] + " is missing. The model takes " + join(names_));
      inputs.push_back(std::move(bound_[i] ? *bound_[i] : *next++));
    }
    if (next != unnamed_.end())
      throw UsageError("there are too many inputs. The model takes " + join(names_));
    return inputs;
  }

 private:
  void bind(const std::optional<std::string>& name, Array array) {
    if (!name) return unnamed_.push_back(std::move(array));
    const auto found = std::ranges::find(names_, *name);
    if (found == names_.end())
      throw UsageError("there is no input " + *name + ". The model takes " + join(names_));
    std::optional<Array>& slot = bound_[found - names_.begin()];
    if (slot) throw UsageError("the input " + *name + " is given twice");
    slot = std::move(array);
  }

  const std::vector<std::string>& names_;
  std::vector<std::optional<Array>> bound_;
  std::vector<Array> unnamed_;
};

void write_bytes(const fs::path& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) throw std::system_error(errno, std::generic_category());
}

}  // namespace

std::vector<Array> read_inputs(const std::vector<std::string>& given,
                               const std::vector<std::string>& names,
                               std::vector<fs::path>& files) {
  Binder binder(names);
  for (const std::string& each : given) files.push_back(binder.add(each));
  return binder.finish();
}

NamedArrays read_safetensors(const fs::path& path) { return read_file(path, parse_safetensors); }

void require_destination(const fs::path& path, const std::vector<Type>& outputs,
                         const std::vector<fs::path>& sources) {
  const auto refuse = [&](const std::string& cause) {
    throw UsageError("cannot write " + path.string() + ": " + cause);
  };
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) refuse("it is a directory");
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), ignored))
    refuse("there is no directory " + path.parent_path().string());
  for (const fs::path& source : sources) {
    if (fs::equivalent(path, source, ignored)) refuse("this run reads it");
  }
  if (path.extension() == kSafetensors) return;
  if (path.extension() != ".npy") refuse("its name must end in .npy or .safetensors");
  if (outputs.size() != 1)
    refuse("the model has " + std::to_string(outputs.size()) + " outputs. Use .safetensors");
  if (outputs[0].dtype == DType::BF16) refuse("a .npy file cannot hold bf16. Use .safetensors");
}

void write_outputs(const fs::path& path, const NamedArrays& outputs) {
  const std::string bytes = path.extension() == kSafetensors ? format_safetensors(outputs)
                                                             : format_npy(outputs[0].second);
  fs::path draft;
  try {
    // A pipe or a device must not be replaced.
    if (fs::exists(path) && !fs::is_regular_file(path)) return write_bytes(path, bytes);
    const fs::path real = fs::weakly_canonical(path);
    draft = real.parent_path() / (".spotweld-" + std::to_string(std::random_device()()) + ".tmp");
    write_bytes(draft, "");
    if (fs::exists(real)) fs::permissions(draft, fs::status(real).permissions());
    write_bytes(draft, bytes);
    fs::rename(draft, real);
  } catch (const std::system_error& error) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw std::runtime_error("cannot write " + path.string() + ": " + error.code().message());
  }
}

}  // namespace spotweld::runner
