#include "spotweld/ops/op_call.h"

#include <cmath>

#include "spotweld/ir/builder.h"
#include "spotweld/ir/derivative.h"
#include "spotweld/ops/promotion.h"
#include "spotweld/ops/split.h"

namespace spotweld::ops {
namespace {

template <typename T>
const T& expect(const Operand& operand, const char* kind) {
  const T* value = std::get_if<T>(&operand.value);
  if (value == nullptr) fail(ErrorKind::Unsupported, "an operand that should be {} is not", kind);
  return *value;
}

bool is_none(const Operand& operand) {
  return std::holds_alternative<Operand::None>(operand.value);
}

/// Whether broadcasting `source` puts each element on the address that it is written to.
bool is_aligned(const Layout& destination, const Layout& source) {
  if (source.offset != destination.offset) return false;
  const Layout read = expanded(source, destination.sizes);
  for (size_t d = 0; d < read.sizes.size(); ++d) {
    if (read.sizes[d] > 1 && read.strides[d] != destination.strides[d]) return false;
  }
  return true;
}

/// Whether eager's op may take an expanded tensor, and leave in it what its loop order gives.
bool eager_writes_repeats(std::string_view op) {
  return op == "fill_" || op == "index_put_" || op == "masked_fill_" || op == "threshold_" ||
         op == "tril_" || op == "triu_";
}

}  // namespace

Circumstances::Number* Frame::varying(Ref ref) const {
  if (circumstances == nullptr || ref.id >= std::ssize(circumstances->numbers)) return nullptr;
  Circumstances::Number& number = circumstances->numbers[static_cast<size_t>(ref.id)];
  return number.varies ? &number : nullptr;
}

const Scalar* Frame::read_number(Ref ref) const {
  if (Circumstances::Number* number = varying(ref)) number->is_read = true;
  return std::get_if<Scalar>(&values.at(ref.id));
}

bool OpCall::is_on(Mode mode) const {
  return frame_.circumstances != nullptr && frame_.circumstances->ask(mode);
}

const Operand& OpCall::operand(size_t i) const {
  ensure(i < call_.operands.size(), "a call has all of its schema's operands");
  return call_.operands[i];
}

bool OpCall::has(size_t i) const { return i < operand_count() && !is_none(operand(i)); }

bool OpCall::is_tensor(size_t i) const {
  const Ref* ref = std::get_if<Ref>(&operand(i).value);
  return ref != nullptr && std::holds_alternative<Tensor>(frame_.values.at(ref->id));
}

Tensor OpCall::tensor_of(const Operand& operand) const {
  if (const Ref* ref = std::get_if<Ref>(&operand.value)) {
    if (const auto* tensor = std::get_if<Tensor>(&frame_.values.at(ref->id))) return *tensor;
    if (Circumstances::Number* number = frame_.varying(*ref)) {
      return Tensor::wrap_argument(graph(), ref->id, std::get<Scalar>(frame_.values[ref->id]),
                                   number->is_read);
    }
  }
  return Tensor::wrap(graph(), scalar_of(operand));
}

Scalar OpCall::scalar_of(const Operand& operand) const {
  if (const Ref* ref = std::get_if<Ref>(&operand.value)) {
    if (const Scalar* number = frame_.read_number(*ref)) return *number;
  }
  return expect<Scalar>(operand, "a number");
}

bool OpCall::varies(size_t i) const {
  const Ref* ref = std::get_if<Ref>(&operand(i).value);
  return ref != nullptr && frame_.varying(*ref) != nullptr;
}

// See kind_of_number: one that varies is finite, and fits the dtypes that its example fits.
Value OpCall::parameter(size_t i, DType dtype) const {
  if (!varies(i) || !is_float(dtype)) return graph().constant(checked_cast(scalar(i), dtype));
  checked_cast(std::get<Scalar>(frame_.values[std::get<Ref>(operand(i).value).id]), dtype);
  return tensor(i).value(dtype);
}

bool OpCall::is_always(size_t i, double value) const { return !varies(i) && real(i) == value; }

bool OpCall::is_nan(size_t i) const { return !varies(i) && std::isnan(real(i)); }

std::optional<Tensor> OpCall::optional_tensor(size_t i) const {
  return has(i) ? std::optional(tensor(i)) : std::nullopt;
}

std::vector<Tensor> OpCall::tensors(size_t i) const {
  std::vector<Tensor> list;
  for (const Operand& item : expect<Operand::List>(operand(i), "a list")) {
    list.push_back(tensor_of(item));
  }
  return list;
}

std::vector<std::optional<Tensor>> OpCall::optional_tensors(size_t i) const {
  std::vector<std::optional<Tensor>> list;
  for (const Operand& item : expect<Operand::List>(operand(i), "a list")) {
    list.push_back(is_none(item) ? std::nullopt : std::optional(tensor_of(item)));
  }
  return list;
}

std::vector<Scalar> OpCall::scalars(size_t i) const {
  if (!has(i)) return {};
  const auto* items = std::get_if<Operand::List>(&operand(i).value);
  if (items == nullptr) return {scalar(i)};
  std::vector<Scalar> list;
  for (const Operand& item : *items) list.push_back(scalar_of(item));
  return list;
}

Dims OpCall::integers(size_t i) const {
  Dims list;
  for (const Scalar item : scalars(i)) list.push_back(item.as_int());
  return list;
}

const std::string& OpCall::text(size_t i) const {
  return expect<std::string>(operand(i), "a string");
}

DType OpCall::dtype_or(size_t i, DType otherwise) const {
  return has(i) ? expect<DType>(operand(i), "a dtype") : otherwise;
}

MemoryFormat OpCall::format_or(size_t i, MemoryFormat otherwise) const {
  return has(i) ? expect<MemoryFormat>(operand(i), "a memory format") : otherwise;
}

Value OpCall::round_for(Value value, DType dtype) const {
  const bool keep = frame_.options.keep_float32 && is_half(dtype) && value.dtype() == DType::F32;
  return keep ? value : cast(value, dtype);
}

Tensor OpCall::result(Value value, DType dtype) const {
  return result(value, dtype, contiguous_strides(value.sizes()));
}

Tensor OpCall::result(Value value, DType dtype, Dims strides) const {
  return Tensor::fresh(round_for(value, dtype), dtype, std::move(strides));
}

void OpCall::write(const Tensor& destination, Value value) const {
  write_unseen(destination, value);
  if (const auto argument = destination.root_argument()) frame_.versioned.insert(*argument);
}

void OpCall::write_unseen(const Tensor& destination, Value value) const {
  if (destination.form().is_negated) fail(ErrorKind::Unsupported, "writes to a negated view");
  const Layout& layout = destination.layout();
  for (size_t d = 0; d < destination.rank(); ++d) {
    if (layout.sizes[d] > 1 && layout.strides[d] == 0 && destination.count() > 0) {
      fail(eager_writes_repeats(name()) ? ErrorKind::Unsupported : ErrorKind::Runtime,
           "cannot write to {} with strides {}: elements share memory. Clone it first",
           to_string(destination), to_string(layout.strides));
    }
  }
  if (broadcast_sizes(layout.sizes, value.sizes()) != layout.sizes) {
    reject("cannot write a result of sizes {} to {}", to_string(value.sizes()),
           to_string(destination));
  }
  value = broadcast(round_for(value, destination.dtype()), layout.sizes);
  // Autograd does not see such a write, so the gradient goes on to what was there before.
  if (destination.is_detached() && is_float(value.dtype())) {
    value = with_derivative(value, destination.storage().read(layout),
                            [](Value grad, Value /*x*/, Value /*y*/) { return grad; });
  }
  destination.storage().write(layout, value);
  if (const auto argument = destination.root_argument())
    frame_.written.emplace(*argument, frame_.call);
}

void OpCall::decline(const std::string& reason, Split::Kind kind) const {
  if (frame_.is_standalone) return;
  if (kind == Split::Kind::Refused) throw Error(ErrorKind::Unsupported, reason);
  throw SplitError({kind, frame_.call}, reason);
}

void OpCall::require_cpu() const {
  if (conventions().masks_bad_indices) fail(ErrorKind::Unsupported, "has no kernel for a GPU");
}

Value OpCall::draw_seed() const {
  const Split to_host{Split::Kind::Delegated, frame_.call};
  if (frame_.options.eager_random) throw SplitError(to_host, "the option eager_random is on");
  if (is_on(Mode::MayBeReplayed))
    throw SplitError(to_host, "a checkpoint must be able to draw the same numbers in PyTorch");
  return graph().input(frame_.seed_argument, DType::I64, {{}, {}, frame_.seed_count++});
}

std::string OpCall::location_suffix() const {
  return call_.location.empty() ? "" : "\n  at " + call_.location;
}

Value OpCall::check(Value x, Value ok, ErrorKind kind, const std::string& before,
                    const std::string& after) const {
  return spotweld::check(x, ok, kind, name() + ": " + before, after + location_suffix());
}

Error OpCall::locate(const Error& error) const {
  return {error.kind(), name() + ": " + error.what() + location_suffix()};
}

void require_same_dtype(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) {
    reject("expected one dtype, but got {} and {}", to_string(a), to_string(b));
  }
}

void require_no_partial_overlap(const Tensor& destination, const Tensor& source) {
  const Layout& to = destination.layout();
  const Layout& from = source.layout();
  if (&destination.storage() != &source.storage() || are_disjoint(to, from)) return;
  if (is_dense(to) && is_dense(from)) {
    if (to.offset == from.offset && to.span() == from.span() && to.strides == from.strides) return;
    reject("the input {} overlaps part of the tensor written to, {}. Clone it first",
           to_string(source), to_string(destination));
  }
  // Eager does not look further, and gives whatever its loop order gives.
  if (!is_aligned(to, from)) {
    fail(ErrorKind::Unsupported, "an input may overlap part of the tensor written to");
  }
}

}  // namespace spotweld::ops
