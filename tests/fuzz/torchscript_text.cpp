// Any text is either refused, or is a program that ends with results or with a user's error.
// Nothing checks a printed graph's types, so it is run too: the executor's own ops get any
// operands.
#include <cstdint>
#include <cstdlib>
#include <new>

#include "spotweld/torchscript/executor.h"
#include "spotweld/torchscript/text/parser.h"

// A script may ask for a list of any length. The fuzzer's own allocations have no limit.
static thread_local bool is_in_script = false;

void* operator new(size_t bytes) {
  void* memory = !is_in_script || bytes < (1 << 18) ? std::malloc(bytes) : nullptr;
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace spotweld::torchscript {
namespace {

[[noreturn]] void refuse() { fail(ErrorKind::Runtime, "this host runs nothing"); }

class RefusedOp final : public HostOp {
 public:
  RefusedOp() : HostOp({}) {}

  Value call(std::span<const Value> /*operands*/) const override { refuse(); }
  std::variant<Program, std::string> expand(std::span<const Value>,
                                            std::span<const TensorSpec>) const override {
    refuse();
  }
};

/// All of its objects share one attribute.
class BareHost final : public Host {
 public:
  DispatchState dispatch_state() const override { return {}; }
  bool records_gradients() const override { return false; }
  std::optional<Argument> describe(const Handle&) const override {
    return Argument{true, DType::F32, &element_, one_, one_};
  }
  bool needs_gradient(const Handle&) const override { return false; }
  Value attribute(const Handle&, const std::string&) const override { return deep_copy(field_); }
  void set_attribute(const Handle&, const std::string&, const Value& value) const override {
    field_ = deep_copy(value);
  }
  int64_t identity(const Handle&) const override { return 0; }
  std::optional<Value> convert(const Value&, const Type&) const override { return std::nullopt; }
  std::vector<std::string> overloads(const std::string&) const override { return {}; }
  std::unique_ptr<HostOp> link(const Schema*, const Handle&) const override {
    return std::make_unique<RefusedOp>();
  }
  std::unique_ptr<HostRegion> compile(Program, std::vector<int>,
                                      HostRegion::Fallback) const override {
    refuse();
  }
  void poll() const override { refuse(); }
  void raise(const std::string&, const std::string&) const override { refuse(); }

 private:
  mutable Value field_ = make_container(ContainerKind::List, {});
  mutable float element_ = 2;
  std::vector<int64_t> one_{1};
};

Value example_of(const Type& type) {
  switch (type.kind) {
    case TypeKind::Bool: return true;
    case TypeKind::Int: return int64_t{3};
    case TypeKind::Float: return 0.5;
    case TypeKind::String: return make_string("a");
    case TypeKind::Tensor: return make_tensor(std::make_shared<int>());
    case TypeKind::List: return make_container(ContainerKind::List, {example_of(type.elements[0])});
    case TypeKind::Any: return Handle(std::make_shared<int>());
    default: return {};
  }
}

void run(const Graph& graph) {
  std::vector<Value> arguments;
  for (const int parameter : graph.body.parameters)
    arguments.push_back(example_of(graph.variables[parameter].type));
  const BareHost host;
  Executor(graph, host, {}).run(std::move(arguments), nullptr);
}

template <typename Attempt>
void allow_user_errors(Attempt attempt) {
  try {
    attempt();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
  } catch (const std::bad_alloc&) {
    // Python raises MemoryError.
  }
}

}  // namespace
}  // namespace spotweld::torchscript

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace spotweld::torchscript;
  const std::string_view text(reinterpret_cast<const char*>(data), size);
  is_in_script = true;
  allow_user_errors(
      [&] { text.starts_with("aten") ? void(parse_schema(text)) : run(parse_graph(text)); });
  is_in_script = false;
  return 0;
}
