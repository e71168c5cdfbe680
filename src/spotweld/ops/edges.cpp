#include "spotweld/ops/edges.h"

#include <algorithm>

#include "spotweld/ir/builder.h"
#include "spotweld/ops/out_forms.h"
#include "spotweld/ops/split.h"

namespace spotweld::ops {
namespace {

/// Leaves room in a DimSet for the dimensions that decompositions add.
constexpr size_t kMaxRank = 56;

Value contents_of(Storage& storage) { return cast(storage.read(storage.whole()), storage.dtype()); }

/// Whether the host makes the tensor as a view, which it does for a new complex one too.
bool is_host_view(const Tensor& x) {
  return x.is_view() || x.storage().source() != nullptr ||
         (x.form().is_complex && !x.root_argument());
}

}  // namespace

void push(Frame& frame, Tensor tensor) {
  if (tensor.rank() > kMaxRank) {
    fail(ErrorKind::Unsupported, "a tensor has {} dimensions; the limit is {}", tensor.rank(),
         kMaxRank);
  }
  frame.values.emplace_back(std::move(tensor));
}

Edges::Edges(Frame& frame, std::span<const ArgumentSpec> arguments,
             const std::vector<Ref>& private_values)
    : frame_(frame),
      arguments_(arguments),
      is_recorded_(std::ranges::any_of(arguments, [](const ArgumentSpec& argument) {
        const auto* tensor = std::get_if<TensorSpec>(&argument);
        return tensor != nullptr && tensor->needs_gradient;
      })) {
  if (is_recorded_) frame.graph.keep_markers(true);
  for (int i = 0; i < std::ssize(arguments); ++i) {
    if (const auto* number = std::get_if<Scalar>(&arguments[i])) {
      frame.values.emplace_back(*number);
    } else {
      push(frame, bind(i));
    }
  }
  if (!is_recorded_) return;
  for (const Ref ref : private_values) private_.insert(ref.id);
  describe_arguments();
}

const TensorSpec& Edges::spec_of(int argument) const {
  return std::get<TensorSpec>(arguments_[static_cast<size_t>(argument)]);
}

const Tensor& Edges::tensor_at(int id) const {
  return std::get<Tensor>(frame_.values.at(static_cast<size_t>(id)));
}

Tensor Edges::bind(int argument) {
  const TensorSpec& spec = spec_of(argument);
  // Arguments that overlap still have gradients of their own, so they must be read apart.
  const bool is_apart = spec.needs_gradient || spec_of(spec.base).needs_gradient;
  if (is_recorded_) ++sharers_[spec.base];
  const int owner = is_apart ? argument : spec.base;
  auto& storage = storages_[owner];
  if (!storage) {
    const TensorSpec& whole = spec_of(owner);
    storage = std::make_shared<Storage>(
        frame_.graph, whole.dtype, Layout{whole.layout.sizes, whole.layout.strides}, owner,
        spec.needs_gradient, frame_.is_standalone ? 0 : whole.misalignment);
  }
  if (storage->dtype() != spec.dtype) {
    fail(ErrorKind::Unsupported, "arguments of dtypes {} and {} share memory that is written to",
         name_of(storage->dtype()), name_of(spec.dtype));
  }
  return Tensor::argument(storage, is_apart ? storage->whole() : spec.layout, argument)
      .in_form(spec.form);
}

void Edges::describe_arguments() {
  boundary_.arguments.resize(arguments_.size());
  for (const auto& [argument, storage] : storages_) {
    boundary_.arguments[argument] = {
        frame_.graph.input(argument, storage->dtype(), storage->whole()).id(),
        spec_of(argument).needs_gradient,
        private_.contains(argument) ? Lasting::Yes : Lasting::IfEagerKeepsIt};
  }
}

int Edges::output_of(Storage& storage, bool is_private) {
  const auto [output, is_new] = outputs_.emplace(&storage, std::ssize(outputs_));
  if (is_new) {
    const Layout& whole = storage.whole();
    frame_.graph.output(contents_of(storage), storage.is_argument()
                                                  ? dense_strides_like(whole.sizes, whole.strides)
                                                  : whole.strides);
    boundary_.outputs.push_back({.is_observed = false, .lasting = Lasting::Yes});
  }
  if (!is_private) boundary_.outputs[output->second] = {true, Lasting::IfEagerKeepsIt};
  return output->second;
}

bool Edges::is_abandoned(int argument) const {
  const Storage& storage = tensor_at(argument).storage();
  return is_recorded_ && spec_of(argument).is_donated && storage.is_overwritten() &&
         is_dense(storage.whole()) && !storage.is_barely_touched();
}

Returned Edges::return_result(const Tensor& tensor, bool is_private) {
  if (tensor.is_absent()) return {Returned::From::Nowhere, 0, {}};
  if (const Tensor* source = tensor.storage().source()) {
    Returned returned = return_result(source->view(source->layout()), is_private);
    returned.reinterpreted = {tensor.dtype(), tensor.layout()};
    return returned;
  }
  auto view = tensor.is_view() ? std::optional(tensor.layout()) : std::nullopt;
  if (const auto argument = tensor.root_argument(); argument && !is_abandoned(*argument)) {
    if (view) view->offset -= tensor_at(*argument).layout().offset;
    return {Returned::From::Argument, *argument, std::move(view), tensor.form()};
  }
  return {Returned::From::Output, output_of(tensor.storage(), is_private), std::move(view),
          tensor.form()};
}

void Edges::note_uses(const Call& call) {
  if (!is_recorded_) return;
  const auto results = std::span(frame_.values).last(static_cast<size_t>(call.result_count));
  for (const auto& result : results) {
    // Addresses do not tell which of the repeats a view shows, so its gradient could not be traced.
    const auto& tensor = std::get<Tensor>(result);
    const std::optional<int> root = tensor.is_view() ? tensor.root_argument() : std::nullopt;
    if (root && spec_of(*root).needs_gradient && !is_nested(spec_of(*root).layout))
      throw SplitError({Split::Kind::Delegated, frame_.call},
                       "views an expanded argument in training");
  }
  for (const Operand& destination : destinations_of(call)) {
    if (const auto* target = std::get_if<Ref>(&destination.value))
      writes_.emplace(&tensor_at(target->id).storage(), frame_.call);
  }
  for_each_ref(call.operands, [&](Ref ref) {
    const auto* tensor = std::get_if<Tensor>(&frame_.values[static_cast<size_t>(ref.id)]);
    if (tensor == nullptr || !is_host_view(*tensor)) return;
    // A call that hands it back has either done nothing, or given it a new history.
    const bool is_returned = std::ranges::any_of(results, [&](const auto& result) {
      return std::get<Tensor>(result).identity() == tensor->identity();
    });
    if (!is_returned) first_uses_.emplace(tensor->identity(), frame_.call);
  });
}

void Edges::require_unused_views(const std::vector<Ref>& results) {
  std::multimap<int, const Tensor*> used;  // By call.
  for (const Ref ref : results) {
    const auto use = first_uses_.find(tensor_at(ref.id).identity());
    if (use != first_uses_.end() && !private_.contains(ref.id))
      used.emplace(use->second, &tensor_at(ref.id));
  }
  if (used.empty()) return;
  std::vector<NodeId> views;
  for (const auto& [call, view] : used) views.push_back(view->storage().read(view->layout()).id());
  const std::vector<bool> active = find_active(frame_.graph, boundary_);
  auto node = views.begin();
  for (const auto& [call, view] : used) {
    if (!active[*node++]) continue;
    // A write makes autograd derive each view from the base again, which a later piece cannot see.
    const auto [first, last] = writes_.equal_range(&view->storage());
    const auto write =
        std::find_if(first, last, [at = call](const auto& each) { return each.second >= at; });
    if (write != last)
      throw SplitError({Split::Kind::Delegated, write->second},
                       "writes under a view that the caller gets too");
    throw SplitError({Split::Kind::Boundary, call}, "reads a view that the caller gets too");
  }
}

void Edges::refuse_write(const Storage& storage, const std::string& reason) const {
  int first = frame_.call;
  for (const auto& [argument, call] : frame_.written) {
    if (&tensor_at(argument).storage() == &storage) first = std::min(first, call);
  }
  if (first == frame_.call) fail(ErrorKind::Unsupported, "{}", reason);
  throw SplitError({Split::Kind::Refused, first}, reason);
}

void Edges::write_back(Decomposed& decomposed) {
  if (!is_recorded_) {
    for (const auto& [base, storage] : storages_) storage->write_back();
    return;
  }
  std::map<int, NodeId> overwritten;
  for (const auto& [argument, storage] : storages_) {
    if (!storage->is_overwritten()) continue;
    if (is_abandoned(argument)) {
      frame_.written.erase(argument);
    } else if (sharers_.at(spec_of(argument).base) > 1) {
      refuse_write(*storage, "overwrites an argument that overlaps another, in training");
    } else {
      overwritten[argument] = contents_of(*storage).id();
    }
  }
  const std::vector<bool> active = find_active(frame_.graph, boundary_);
  for (const auto& [argument, contents] : overwritten) {
    Storage& storage = *storages_.at(argument);
    boundary_.arguments[argument].lasting = Lasting::No;
    if (!active[contents] && !spec_of(argument).needs_gradient) {
      storage.write_back();
      continue;
    }
    if (!is_nested(storage.whole())) refuse_write(storage, "overwrites an expanded argument");
    if (storage.is_barely_touched())
      refuse_write(storage, "writes to a small part of a large tensor, in training");
    decomposed.replays.push_back({argument, output_of(storage, private_.contains(argument))});
    frame_.written.erase(argument);
  }
}

void Edges::finish(const std::vector<Ref>& results, Decomposed& decomposed) {
  require_unused_views(results);
  std::map<Tensor::Identity, int> views;
  for (const Ref ref : results) {
    const Tensor& tensor = tensor_at(ref.id);
    const auto next = static_cast<int>(decomposed.returned.size());
    const int first =
        is_host_view(tensor) ? views.emplace(tensor.identity(), next).first->second : next;
    decomposed.returned.push_back(first == next ? return_result(tensor, private_.contains(ref.id))
                                                : Returned{Returned::From::Result, first, {}});
  }
  write_back(decomposed);
  for (const auto& [argument, call] : frame_.written) {
    decomposed.written.push_back(argument);
    if (frame_.versioned.contains(argument)) decomposed.versioned.push_back(argument);
  }
  decomposed.boundary = std::move(boundary_);
}

}  // namespace spotweld::ops
