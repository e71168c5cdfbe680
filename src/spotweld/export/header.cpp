#include "spotweld/export/header.h"

#include <algorithm>
#include <set>

namespace spotweld::aot {
namespace {

constexpr std::string_view kBeginning =
    R"(/* Written by `spotweld build`. Link with the object file of the same name. */
#ifndef SPOTWELD_{NAME}_H_INCLUDED
#define SPOTWELD_{NAME}_H_INCLUDED
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

#ifndef SPOTWELD_OBJECT_TYPES
#define SPOTWELD_OBJECT_TYPES
/* What a run returns. After an error, it has changed no input and no state. */
enum {{
  SPOTWELD_SUCCESS = 0,
  SPOTWELD_BAD_INDEX = 1,     /* An index in the data is out of range. */
  SPOTWELD_FAILED_CHECK = 2,  /* Other data is invalid, such as an integer divisor of 0. */
  SPOTWELD_NULL_POINTER = 3,
  SPOTWELD_OLD_PROCESSOR = 4  /* The object has no code for this processor. */
}};

/* Your threads. `run` must call `task(data, i)` once for each i from 0 to below `tasks`, on any
   threads and in any order, and return when all have returned. `tasks` is at most `count`. */
typedef struct spotweld_threads {{
  int count;
  void (*run)(void* context, int tasks, void (*task)(void* data, int i), void* data);
  void* context;
}} spotweld_threads;
#endif

/* The size of the scratch memory that a run needs. It may have any address and any contents, but
   serves one run at a time. The function also brings the model's pages into memory. */
#define {NAME}_WORKSPACE_BYTES {workspace}
size_t {name}_workspace_bytes(void);
)";

constexpr std::string_view kState = R"(
/* The buffers that the model updates in each run. `{name}_reset` gives them their first values. */
#define {NAME}_STATE_BYTES {state}
size_t {name}_state_bytes(void);
void {name}_reset(void* state);
)";

constexpr std::string_view kEnd = R"(
#ifdef __cplusplus
}
#endif
#endif
)";

/// The keywords of C and C++, the usual macros, and our own names.
constexpr std::string_view kReserved =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t"
    " char32_t class co_await co_return co_yield compl complex concept const const_cast consteval"
    " constexpr constinit continue decltype default delete do double dynamic_cast else enum errno"
    " explicit export extern false far float for friend goto if imaginary inline int linux long"
    " mutable namespace near new noexcept noreturn not not_eq nullptr operator or or_eq private"
    " protected public register reinterpret_cast requires restrict return short signed sizeof small"
    " static static_assert static_cast stderr stdin stdout struct switch template this thread_local"
    " throw true try typedef typeid typename typeof union unix unsigned using virtual void volatile"
    " while xor xor_eq seeds state workspace threads spotweld_threads ";

constexpr std::array kElements{"uint8_t", "uint8_t",  "int8_t",   "int16_t", "int32_t",
                               "int64_t", "uint16_t", "uint16_t", "float",   "double"};

bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
bool is_lower(char c) { return c >= 'a' && c <= 'z'; }

std::string upper(std::string text) {
  for (char& c : text) c = is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

/// In lower case, which keeps them apart from macros.
std::vector<std::string> parameter_names(const Model& model) {
  std::vector<std::string> names;
  for (const ModelInput& input : model.inputs) names.push_back(identifier_for(input.name));
  for (const ModelOutput& output : model.outputs) names.push_back(identifier_for(output.name));
  std::set<std::string> taken;
  for (std::string& name : names) {
    for (char& c : name) c = is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c;
    if (name.ends_with("_t") || kReserved.find(" " + name + " ") != std::string::npos) name += "_";
    while (!taken.insert(name).second) name += "2";
  }
  return names;
}

std::string declare(const Entry& entry, const std::vector<std::string>& names, const Image& image,
                    const std::string& name) {
  // "MODEL_" or "MODEL_1X16_"
  const std::string prefix = upper(name + entry.function.substr(name.size() + 4)) + "_";
  std::string comment;
  std::string counts;
  std::string parameters;
  size_t at = 0;
  for (const auto* tensors : {&entry.inputs, &entry.outputs}) {
    for (const TensorType& tensor : *tensors) {
      const bool is_input = tensors == &entry.inputs;
      const char* role = !is_input ? "output" : tensor.is_written ? "input, updated" : "input";
      comment += fmt::format("     {}: {}{}, {}\n", names[at], name_of(tensor.dtype),
                             to_string(tensor.layout.sizes), role);
      counts += fmt::format("#define {}{}_COUNT {}\n", prefix, upper(names[at]),
                            element_count(tensor.layout.sizes));
      parameters += fmt::format("{}{}* {}, ", is_input && !tensor.is_written ? "const " : "",
                                kElements.at(static_cast<size_t>(tensor.dtype)), names[at]);
      ++at;
    }
  }
  if (entry.seed_count > 0) {
    comment +=
        fmt::format("     seeds: {} random numbers, one for each random op\n", entry.seed_count);
    counts += fmt::format("#define {}SEEDS_COUNT {}\n", prefix, entry.seed_count);
    parameters += "const uint64_t* seeds, ";
  }
  if (image.state_bytes > 0) parameters += "void* state, ";
  return fmt::format(
      "\n{}/* Runs the model. Tensors are contiguous, in row-major order, and may not overlap.\n{}"
      "   With NULL for `threads`, it uses only the calling thread. */\n"
      "int {}({}void* workspace, const spotweld_threads* threads);\n",
      counts, comment, entry.function, parameters);
}

}  // namespace

std::string identifier_for(std::string_view text) {
  std::string name;
  for (const char c : text) {
    if (is_lower(c) || is_upper(c) || (c >= '0' && c <= '9')) {
      name += c;
    } else if (!name.empty() && !name.ends_with('_')) {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  return name.empty() || name[0] <= '9' ? "x" + name : name;
}

std::string write_header(const Model& model, const Image& image, const std::string& name) {
  const auto fill = [&](std::string_view text) {
    return fmt::format(fmt::runtime(text), fmt::arg("name", name), fmt::arg("NAME", upper(name)),
                       fmt::arg("workspace", image.workspace_bytes),
                       fmt::arg("state", image.state_bytes));
  };
  std::string header = fill(kBeginning);
  if (image.state_bytes > 0) header += fill(kState);
  const std::vector<std::string> names = parameter_names(model);
  for (const Entry& entry : image.entries) header += declare(entry, names, image, name);
  return header.append(kEnd);
}

}  // namespace spotweld::aot
