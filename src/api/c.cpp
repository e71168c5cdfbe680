// The C interface, over the public C++ one.
#include "spotweld/c.h"

#include <algorithm>
#include <deque>
#include <mutex>
#include <sstream>
#include <system_error>

#include "api/conversions.h"
#include "spotweld/spotweld.h"

namespace sw = spotweld::cxx;
using spotweld::api::refuse;

struct spotweld_model {
  explicit spotweld_model(const sw::Graph& loaded)
      : graph(loaded), inputs(graph.input_names()), weights(graph.weight_names()) {
    std::ranges::copy(graph.output_names(), std::back_inserter(outputs));
  }

  sw::Graph graph;
  const std::vector<std::string> inputs;
  std::deque<std::string> outputs;  // Adding one moves no other.
  const std::vector<std::string> weights;
  mutable std::mutex mutex;
  std::optional<sw::Executable> executable;
};

namespace {

static_assert(SPOTWELD_F64 == static_cast<int>(sw::DType::F64) &&
              SPOTWELD_I64 == static_cast<int>(sw::DType::I64));

/// It is fixed, so that keeping a message cannot fail.
thread_local std::array<char, 16384> last_error{};

int failure(int status, std::string_view message) {
  last_error.at(message.copy(last_error.data(), last_error.size() - 1)) = '\0';
  return status;
}

template <typename Work>
int status_of(Work work) noexcept {
  try {
    work();
    return SPOTWELD_OK;
  } catch (const sw::Error& error) {
    constexpr std::array kByKind{SPOTWELD_ERROR_INVALID, SPOTWELD_ERROR_INDEX,
                                 SPOTWELD_ERROR_UNSUPPORTED, SPOTWELD_ERROR_INTERNAL};
    return failure(kByKind[static_cast<size_t>(error.kind())], error.what());
  } catch (const std::bad_alloc&) {
    return failure(SPOTWELD_ERROR_RESOURCES, "out of memory");
  } catch (const std::system_error& error) {
    return failure(SPOTWELD_ERROR_RESOURCES, error.what());
  } catch (const std::exception& error) {
    return failure(SPOTWELD_ERROR_INTERNAL, error.what());
  }
}

template <typename T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse("{} is NULL", name);
  return pointer;
}

template <typename T>
std::span<T> span_of(T* tensors, int count, size_t wanted, const char* name) {
  if (std::cmp_not_equal(count, wanted))
    refuse("the model has {} {}, but got {}", wanted, name, count);
  return {count > 0 ? required(tensors, name) : tensors, wanted};
}

sw::Type type_of(const spotweld_tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > SPOTWELD_MAX_RANK)
    refuse("a rank of {} is not from 0 to {}", tensor.rank, int{SPOTWELD_MAX_RANK});
  if (tensor.dtype < 0 || tensor.dtype > SPOTWELD_F64) refuse("{} is not a dtype", tensor.dtype);
  return {static_cast<sw::DType>(tensor.dtype), {tensor.sizes, tensor.sizes + tensor.rank}};
}

sw::Tensor tensor_of(const spotweld_tensor& tensor) {
  sw::Type type = type_of(tensor);
  return {type.dtype, tensor.data, std::move(type.sizes)};
}

void describe(const sw::Type& type, spotweld_tensor& tensor) {
  if (type.sizes.size() > SPOTWELD_MAX_RANK)
    refuse("{} has more than {} dimensions", to_string(type), int{SPOTWELD_MAX_RANK});
  tensor.dtype = static_cast<int32_t>(type.dtype);
  tensor.rank = static_cast<int32_t>(type.sizes.size());
  std::ranges::copy(type.sizes, tensor.sizes);
}

const char* name_in(const auto& names, int number) {
  return number >= 0 && number < std::ssize(names) ? names[number].c_str() : nullptr;
}

sw::LoadOptions parse_options(const char* text) {
  sw::LoadOptions options;
  std::istringstream words(text != nullptr ? text : "");
  for (std::string word; words >> word;) {
    if (word == "winograd") {
      options.winograd = true;
    } else if (word.starts_with("quantize=")) {
      options.quantize = word.substr(word.find('=') + 1);
    } else {
      refuse("there is no option {}", word);
    }
  }
  return options;
}

const sw::Executable& compiled(spotweld_model* model) {
  const std::scoped_lock lock(required(model, "the model")->mutex);
  if (!model->executable) model->executable = sw::compile(model->graph);
  return *model->executable;
}

}  // namespace

const char* spotweld_error() { return last_error.data(); }

int spotweld_load(const char* path, const char* options, spotweld_model** model) {
  return status_of([&] {
    *required(model, "the place for the model") = nullptr;
    const auto* name = reinterpret_cast<const char8_t*>(required(path, "the path"));
    *model = new spotweld_model(sw::load(name, parse_options(options)));
  });
}

void spotweld_free(spotweld_model* model) { delete model; }

int spotweld_add_gradient(spotweld_model* model, const char* output, const char* by) {
  return status_of([&] {
    const std::scoped_lock lock(required(model, "the model")->mutex);
    if (model->executable) refuse("a gradient must be added before the model is compiled");
    model->graph.output_gradients({required(by, "the name")}, output != nullptr ? output : "");
    model->outputs.push_back(model->graph.output_names().back());
  });
}

int spotweld_compile(spotweld_model* model, int threads) {
  return status_of([&] {
    const std::scoped_lock lock(required(model, "the model")->mutex);
    if (model->executable) refuse("the model is already compiled");
    model->executable =
        sw::compile(model->graph, threads == 0 ? sw::Target::cpu() : sw::Target::cpu(threads));
  });
}

int spotweld_input_count(const spotweld_model* model) {
  return model != nullptr ? static_cast<int>(model->inputs.size()) : 0;
}

int spotweld_output_count(const spotweld_model* model) {
  return model != nullptr ? static_cast<int>(model->outputs.size()) : 0;
}

int spotweld_weight_count(const spotweld_model* model) {
  return model != nullptr ? static_cast<int>(model->weights.size()) : 0;
}

const char* spotweld_input_name(const spotweld_model* model, int number) {
  return model != nullptr ? name_in(model->inputs, number) : nullptr;
}

const char* spotweld_output_name(const spotweld_model* model, int number) {
  return model != nullptr ? name_in(model->outputs, number) : nullptr;
}

const char* spotweld_weight_name(const spotweld_model* model, int number) {
  return model != nullptr ? name_in(model->weights, number) : nullptr;
}

int spotweld_describe_input(const spotweld_model* model, int number, spotweld_tensor* input) {
  return status_of([&] {
    const char* name = name_in(required(model, "the model")->inputs, number);
    if (name == nullptr) refuse("the model has no input {}", number);
    describe(model->graph.input_named(name).type(), *required(input, "the tensor"));
  });
}

int spotweld_describe_outputs(spotweld_model* model, const spotweld_tensor* inputs, int input_count,
                              spotweld_tensor* outputs, int output_count) {
  return status_of([&] {
    const sw::Executable& executable = compiled(model);
    std::vector<sw::Type> types;
    for (const auto& input : span_of(inputs, input_count, model->inputs.size(), "inputs"))
      types.push_back(type_of(input));
    const auto described = span_of(outputs, output_count, model->outputs.size(), "outputs");
    types = executable.output_types(types);
    for (size_t i = 0; i < types.size(); ++i) describe(types[i], described[i]);
  });
}

int spotweld_run(spotweld_model* model, const spotweld_tensor* inputs, int input_count,
                 const spotweld_tensor* outputs, int output_count) {
  return status_of([&] {
    const sw::Executable& executable = compiled(model);
    const auto convert = [](std::span<const spotweld_tensor> given) {
      std::vector<sw::Tensor> tensors;
      std::ranges::transform(given, std::back_inserter(tensors), tensor_of);
      return tensors;
    };
    executable.run(convert(span_of(inputs, input_count, model->inputs.size(), "inputs")),
                   convert(span_of(outputs, output_count, model->outputs.size(), "outputs")));
  });
}

int spotweld_get_weight(const spotweld_model* model, const char* name, spotweld_tensor* weight) {
  return status_of([&] {
    const std::scoped_lock lock(required(model, "the model")->mutex);
    required(name, "the name");
    const sw::Tensor found =
        model->executable ? model->executable->weight(name) : model->graph.weight(name);
    describe(found.type(), *required(weight, "the tensor"));
    weight->data = const_cast<void*>(found.address());
  });
}

int spotweld_set_weight(spotweld_model* model, const char* name, const spotweld_tensor* contents) {
  return status_of([&] {
    const std::scoped_lock lock(required(model, "the model")->mutex);
    const sw::Tensor tensor = tensor_of(*required(contents, "the tensor"));
    required(name, "the name");
    model->executable ? model->executable->set_weight(name, tensor)
                      : model->graph.set_weight(name, tensor);
  });
}
