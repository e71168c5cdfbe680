#include "spotweld/torchscript/trace.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>

#include "spotweld/torchscript/dtype_codes.h"

namespace spotweld::torchscript {
namespace {

/// Bounds the time to plan one trace, and what its inputs keep alive.
constexpr size_t kMaxOps = 4096;

constexpr const char* kScalarTensor =
    "aten::scalar_tensor(Scalar s, *, ScalarType? dtype, Layout? layout, Device? device, "
    "bool? pin_memory) -> Tensor";

std::array<Value, 5> scalar_tensor_operands(int64_t number) {
  return {number, code_of(DType::I64)};
}

}  // namespace

Planner::Planner(const Host& host, Linker& linker, const Switches& switches)
    : host(host),
      switches(switches),
      classifier(host, switches.options),
      scalar_tensor(linker.link("aten::scalar_tensor", kScalarTensor)) {}

void Trace::begin_epoch() {
  static std::atomic<int64_t> epochs = 0;  // A host may pass one tensor to several traces in turn.
  epoch_ = ++epochs;
  dispatch_state_.reset();
}

const DispatchState& Trace::dispatch_state() {
  if (!dispatch_state_) dispatch_state_ = planner_.host.dispatch_state();
  return *dispatch_state_;
}

std::optional<Shape> Trace::shape_of(LazyTensor& tensor) const {
  if (tensor.slot != LazyTensor::kNoSlot) return slots_[tensor.slot].shape;
  if (tensor.boxed) return Shape{DType::I64};
  if (tensor.epoch != epoch_) {
    const std::optional<Argument> real = planner_.host.describe(tensor.handle);
    if (!real) return std::nullopt;
    tensor.shape = {real->dtype, real->sizes, real->strides, true, real->device};
    tensor.epoch = epoch_;
  }
  return tensor.shape;
}

std::optional<Scalar> Trace::item(const Value& tensor) {
  if (const auto boxed = tensor.tensor()->boxed) return *boxed;
  settle({&tensor, 1});
  const std::optional<Argument> real = planner_.host.describe(tensor.tensor()->handle);
  if (!real || real->device != kCpu ||
      std::ranges::any_of(real->sizes, [](int64_t size) { return size != 1; })) {
    return std::nullopt;
  }
  return Scalar::load(real->dtype, real->data);
}

int Trace::add_slot(Value value, const Slot& slot) {
  if (LazyTensor* tensor = value.tensor()) tensor->slot = values_.count();
  values_.add(std::move(value));
  return slots_.add(slot);
}

void Trace::drop_slots_from(int first) {
  for (; values_.count() > first; values_.pop_back()) {
    if (LazyTensor* tensor = values_.back().tensor()) tensor->slot = LazyTensor::kNoSlot;
  }
  slots_.resize(first);
}

void Trace::unbox(const Value& tensor) {
  static const Place nowhere{-1};
  const auto operands = scalar_tensor_operands(*std::exchange(tensor.tensor()->boxed, {}));
  std::string reason;
  const auto made = record({planner_.scalar_tensor, operands, ~uint64_t{1}}, nowhere, reason);
  ensure(made.has_value(), "kernels can make a number a tensor");
  tensor.tensor()->slot = made->tensor()->slot;
  values_[made->tensor()->slot] = tensor;
}

/// Finds or makes a slot for each input.
bool Trace::connect(const CallSite& site, std::string& reason) {
  inputs_.clear();
  shapes_.clear();
  for (size_t i = 0; i < site.operands.size(); ++i) {
    for_each_leaf(site.operands.subspan(i, 1), [&](const Value& leaf) {
      if (leaf.as<Handle>()) reason = "an operand is neither a tensor nor a number";
      if (!site.is_input(i, leaf)) return;
      LazyTensor* tensor = leaf.tensor();
      if (tensor == nullptr) {
        inputs_.push_back(add_slot(leaf, {}));
      } else if (tensor->slot != LazyTensor::kNoSlot) {
        inputs_.push_back(tensor->slot);
        shapes_.push_back(slots_[tensor->slot].shape);
      } else if (const auto shape = shape_of(*tensor)) {
        inputs_.push_back(add_slot(leaf, {*shape}));
        shapes_.push_back(*shape);
      } else {
        reason = "a tensor is not plain, dense, of a real dtype and on the CPU or a GPU";
      }
    });
  }
  return reason.empty();
}

std::optional<Value> Trace::record(const CallSite& site, const Place& place, std::string& reason) {
  if (entries_.size() + evicted_.size() >= kMaxOps && site.op != planner_.scalar_tensor) flush();
  for_each_leaf(site.operands, [&](const Value& leaf) {
    if (leaf.tensor() != nullptr && leaf.tensor()->boxed) unbox(leaf);
  });

  const int known_slots = values_.count();
  const Classification* classification = nullptr;
  if (connect(site, reason)) {
    InlineCache& cache = inline_caches_[place.id + 1];
    auto earlier = planner_.classifier.classify(site, shapes_, dispatch_state(), cache);
    if (earlier && !entries_.empty()) evicted_.push_back(std::move(earlier));
    classification = cache.classification.get();
  }
  if (!classification || !classification->form) {
    drop_slots_from(known_slots);
    if (classification) reason = classification->reason;
    if (classification && classification->is_supported && planner_.switches.strict) {
      fail(ErrorKind::Unsupported, "strict forbids leaving {} to PyTorch: {}", site.op->name,
           reason);
    }
    return std::nullopt;
  }

  const AbstractCall& form = *classification->form;
  const int first_result = values_.count();
  Value result = result_of(*site.op, *classification);
  if (form.facts.kind == NodeKind::View && values_.count() == first_result) {
    drop_slots_from(known_slots);  // It only hands back its operand.
    return result;
  }
  key_.insert(key_.end(), {form.id, place.id, first_result, std::ssize(inputs_)});
  entries_.push_back({classification, &place, static_cast<int>(key_.size()), first_result});
  key_.insert(key_.end(), inputs_.begin(), inputs_.end());
  writes_ |= !form.facts.writes.empty();
  has_library_ops_ |= form.facts.kind == NodeKind::Fallback;
  return result;
}

TensorRef Trace::new_tensor() {
  if (spare_.empty()) return std::make_shared<LazyTensor>();
  TensorRef tensor = std::move(spare_.back());
  spare_.pop_back();
  return tensor;
}

Value Trace::result_of(const Operator& op, const Classification& classification) {
  const std::vector<int>& returns = classification.form->returns;
  const auto tensor = [&](size_t i) -> Value {
    if (returns[i] == AbstractCall::kAbsent) return {};
    if (returns[i] != AbstractCall::kNew) return values_[inputs_[returns[i]]];
    const auto& [dtype, layout, is_written] = classification.results[i];
    const Shape shape{dtype, layout.sizes, layout.strides, classification.has_exact_strides,
                      classification.form->facts.device};
    TensorRef fresh = new_tensor();
    add_slot(fresh, {shape, false});
    return fresh;
  };
  const std::vector<Type>& declared = op.schema->results;
  if (declared.empty()) return {};
  if (declared.size() == 1 && declared[0].kind == TypeKind::Tensor) return tensor(0);
  std::vector<Value> tensors;
  tensors.reserve(returns.size());
  for (size_t i = 0; i < returns.size(); ++i) tensors.push_back(tensor(i));
  return make_container(declared.size() == 1 ? ContainerKind::List : ContainerKind::Tuple,
                        std::move(tensors));
}

void Trace::settle(std::span<const Value> values) {
  is_pristine_ = false;
  bool must_flush = false;
  for_each_leaf(values, [&](const Value& leaf) {
    LazyTensor* tensor = leaf.tensor();
    if (tensor == nullptr) return;
    if (tensor->boxed) {
      const auto operands = scalar_tensor_operands(*std::exchange(tensor->boxed, {}));
      tensor->handle = planner_.scalar_tensor->host->call(operands).tensor()->handle;
    }
    must_flush |= writes_ || !tensor->handle;  // Any two tensors that exist may overlap.
  });
  if (must_flush) flush();
}

template <typename Test>
int64_t Trace::append_inputs(bool is_asked, Test test) {
  key_.push_back(-1);  // No form has such an id.
  const auto first = std::ssize(key_);
  for (int slot = 0; is_asked && slot < values_.count(); ++slot) {
    const LazyTensor* tensor = values_[slot].tensor();
    if (slots_[slot].is_input && tensor != nullptr && test(*tensor)) key_.push_back(slot);
  }
  return std::ssize(key_) - first;
}

Recording Trace::recording() const {
  Recording recording{{}, values_.count()};
  for (int slot = 0; slot < values_.count(); ++slot) {
    if (slots_[slot].is_input && values_[slot].tensor()) recording.tensor_inputs.push_back(slot);
  }
  for (const Entry& entry : entries_) {
    const auto wires = key_.begin() + entry.wires;
    TracedOp op{entry.classification->form, entry.place->location, {wires, wires + wires[-1]}, {}};
    const auto count = std::ranges::count(op.form->returns, AbstractCall::kNew);
    for (int i = 0; i < count; ++i) op.results.push_back(entry.first_result + i);
    recording.ops.push_back(std::move(op));
  }
  return recording;
}

std::shared_ptr<const CompiledTrace> Trace::flush() {
  is_pristine_ = false;
  if (entries_.empty()) return nullptr;
  // Whatever happens, these ops are not tried again.
  struct Reset {
    Trace& trace;
    ~Reset() {
      trace.drop_slots_from(0);
      trace.entries_.clear();
      trace.evicted_.clear();
      trace.key_.clear();
      trace.writes_ = trace.has_library_ops_ = false;
    }
  } const reset{*this};

  const Host& host = planner_.host;
  const auto first_tracked = std::ssize(key_) + 1;
  const int64_t tracked =
      append_inputs(has_library_ops_ && host.records_gradients(),
                    [&](const LazyTensor& x) { return host.needs_gradient(x.handle); });
  const int64_t constants = append_inputs(planner_.switches.options.freeze,
                                          [](const LazyTensor& x) { return x.is_constant; });
  key_.push_back(-1);
  const auto first_wanted = std::ssize(key_);
  std::vector<TensorRef> wanted;
  for (int slot = 0; slot < values_.count(); ++slot) {
    auto* tensor = std::get_if<TensorRef>(&values_[slot]);
    if (tensor == nullptr) continue;
    (*tensor)->slot = LazyTensor::kNoSlot;
    if (slots_[slot].is_input) continue;
    // The interpreter drops each variable after its last use, so any other owner is a later use.
    const bool is_wanted = tensor->use_count() > 1;
    if (is_wanted) key_.push_back(slot);
    (is_wanted ? wanted : spare_).push_back(std::move(*tensor));
  }

  std::shared_ptr<const CompiledTrace> compiled = planner_.traces.find(key_);
  if (!compiled) {
    Recording whole = recording();
    const auto keys = key_.begin();
    whole.tracked.assign(keys + first_tracked, keys + first_tracked + tracked);
    whole.constants.assign(keys + first_wanted - 1 - constants, keys + first_wanted - 1);
    whole.wanted.assign(keys + first_wanted, key_.end());
    compiled = std::make_shared<const CompiledTrace>(std::move(whole), host, planner_.switches);
    planner_.traces.insert(key_, compiled);
  }
  compiled->run(values_, observer_);
  for (int64_t i = 0; i < std::ssize(wanted); ++i)
    wanted[i]->handle = values_[static_cast<int>(key_[first_wanted + i])].tensor()->handle;
  return compiled;
}

}  // namespace spotweld::torchscript
