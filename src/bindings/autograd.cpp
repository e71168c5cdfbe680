#include "bindings/autograd.h"

#include <algorithm>

#include "bindings/launcher.h"

namespace spotweld {
namespace {

/// One output's claim on what its node saved. In eager, outputs have nodes of their own, so each
/// can have a backward pass later, and what it saved is freed with the last tensor that leads to
/// it. An output that shares a node gets a small one in front, which owns its claim.
struct Claim {
  nb::object held;  // The saved tensors and their versions, after a pass that left the output out.
  bool is_spent = false;
};

/// A node's own claim, if it has one output, or else weak references to its outputs'.
template <typename Visit>
void for_each_claim(nb::handle context, Visit visit) {
  const nb::object claims = nb::getattr(context, "claims", nb::none());
  for (size_t i = 0; !claims.is_none() && i < nb::len(claims); ++i) {
    nb::object claim = claims[i];
    if (!nb::isinstance<Claim>(claim)) claim = claim();
    if (!claim.is_none()) visit(i, nb::cast<Claim&>(claim));
  }
}

/// What all the nodes of one record share.
class BackwardPass {
 public:
  BackwardPass(TorchHost& host, const PlannedRecord& planned)
      : host_(host),
        output_count_(planned.record.outputs.size()),
        input_count_(planned.record.inputs.size()),
        saves_(!planned.record.saved.empty()),
        keeping_{planned.backward, Launcher(host)},
        consuming_{planned.last_backward, Launcher(host)} {}

  /// The gradients of the node's inputs.
  nb::object run(nb::handle context, const nb::tuple& cotangents) {
    const nb::tuple saved = saved_by(context);
    const bool is_last = !host_.keeps_graph();
    const bool is_partial = is_last && saves_ && hold_for_others(context, saved, cotangents);
    // A graph of the backward pass may save the same tensors.
    if (host_.records_gradients()) context.attr("is_shared") = true;

    const auto is_plain = [&](nb::handle x) { return x.is_none() || host_.is_plain_cotangent(x); };
    if (!std::all_of(cotangents.begin(), cotangents.end(), is_plain)) {
      const auto adapted = [&](const nb::args& plain) { return launch(keeping_, saved, plain); };
      return host_.adapt_cotangents(nb::cpp_function(adapted), cotangents);
    }
    const bool consumes = is_last && !is_partial && !nb::hasattr(context, "is_shared");
    if (!consumes || consuming_.region == keeping_.region)
      return launch(keeping_, saved, cotangents);
    return launch(consuming_, without_history(saved), cotangents);
  }

 private:
  struct Variant {
    std::shared_ptr<Region> region;
    Launcher launcher;
  };

  static nb::tuple without_history(const nb::tuple& tensors) {
    nb::list detached;
    for (const nb::handle tensor : tensors) detached.append(tensor.attr("detach")());
    return nb::tuple(detached);
  }

  static nb::list versions_of(const nb::tuple& tensors) {
    nb::list versions;
    for (const nb::handle tensor : tensors) versions.append(tensor.attr("_version"));
    return versions;
  }

  /// Says whether any output may still have a backward pass to come.
  bool hold_for_others(nb::handle context, const nb::tuple& saved,
                       const nb::tuple& cotangents) const {
    // The pass may have come only by the hidden outputs.
    if (output_count_ == 1 && cotangents[0].is_none() && !nb::hasattr(context, "claims"))
      context.attr("claims") = nb::make_tuple(Claim());
    nb::object held;
    for_each_claim(context, [&](size_t output, Claim& claim) {
      claim.is_spent |= !cotangents[output].is_none();
      if (!claim.is_spent && !held)
        held = nb::make_tuple(without_history(saved), versions_of(saved));
      claim.held = claim.is_spent ? nb::object() : held;
    });
    return held.is_valid();
  }

  nb::tuple saved_by(nb::handle context) const {
    if (!saves_) return {};  // As in eager, such a node can run any number of times.
    nb::object held;
    for_each_claim(context, [&](size_t /*output*/, const Claim& claim) {
      if (claim.held) held = claim.held;
    });
    if (held) return tensors_in(held);
    const nb::tuple saved(nb::object(context.attr("saved_tensors")));
    if (consuming_.region == keeping_.region) return saved;
    // Compiled autograd passes a stand-in for the node, with tensors that it has taken from it.
    if (!nb::hasattr(context.type(), "_raw_saved_tensors")) {
      context.attr("is_shared") = true;
      return saved;
    }
    // What a saved-tensor hook hands back, it may keep, or give to other nodes too.
    for (const nb::handle raw : context.attr("_raw_saved_tensors")) {
      if (!raw.attr("unpack_hook").is_none()) context.attr("is_shared") = true;
    }
    return saved;
  }

  /// With their history, the tensors would keep their own node alive.
  nb::tuple tensors_in(nb::handle held) const {
    const auto tensors = nb::cast<nb::tuple>(held[0]);
    if (host_.records_gradients()) {
      fail(ErrorKind::Runtime,
           "cannot create a graph of a backward pass through nodes that have run already. Pass "
           "retain_graph=True to the earlier backward pass");
    }
    if (!versions_of(tensors).equal(held[1])) {
      fail(ErrorKind::Runtime,
           "one of the variables needed for gradient computation has been modified by an inplace "
           "operation");
    }
    return tensors;
  }

  nb::object launch(Variant& variant, const nb::tuple& saved, const nb::tuple& cotangents) {
    nb::list list(saved);
    for (const nb::handle cotangent : cotangents) {
      list.append(cotangent.is_none() ? nb::int_(0) : cotangent);
    }
    const nb::tuple arguments(list);
    const std::vector<Argument> borrowed = host_.borrow_all(arguments);
    nb::object gradients =
        variant.launcher.launch(variant.region->plan_for(borrowed), arguments, borrowed);
    return input_count_ == 1 ? nb::make_tuple(gradients) : gradients;
  }

  TorchHost& host_;
  size_t output_count_;
  size_t input_count_;
  bool saves_;
  Variant keeping_;
  Variant consuming_;
};

/// `node` holds the backward pass, the outputs and the tensors to save. In a tuple, autograd does
/// not take them for inputs.
nb::object forward(nb::handle context, const nb::tuple& node, const nb::args& /*inputs*/) {
  context.attr("backward_pass") = node[0];
  context.attr("set_materialize_grads")(false);
  context.attr("save_for_backward")(*node[2]);
  return node[1];
}

nb::object backward(nb::handle context, const nb::args& cotangents) {
  const nb::object pass = context.attr("backward_pass");
  return nb::make_tuple(nb::none()) + nb::cast<BackwardPass&>(pass).run(context, cotangents);
}

/// A replay counts as a change to every view of its storage, so nodes get copies of those they
/// save.
nb::tuple apart_from_replays(const Specialization& plan, const nb::tuple& arguments) {
  const auto storage_of = [&](int argument) {
    return nb::object(arguments[argument].attr("untyped_storage")());
  };
  nb::list apart(arguments);
  for (const PlannedRecord& planned : plan.records) {
    for (const autodiff::Saved& saved : planned.record.saved) {
      const int i = saved.port.index;
      if (saved.port.side != autodiff::Port::Side::Argument || !arguments[i].is(apart[i])) continue;
      const auto disturbs = [&](const Replay& replay) {
        return storage_of(replay.argument).is(storage_of(i));
      };
      if (std::ranges::any_of(plan.replays, disturbs)) apart[i] = arguments[i].attr("clone")();
    }
  }
  return nb::tuple(apart);
}

}  // namespace

Recorder::Recorder(TorchHost& host, const PlannedRecord& planned)
    : host_(host), record_(planned.record), backward_(nb::cast(BackwardPass(host, planned))) {}

void Recorder::record(const nb::tuple& arguments, std::span<nb::object> outputs,
                      const StandIns& stand_ins) const {
  const auto tensor_at = [&](autodiff::Port port) {
    return port.side == autodiff::Port::Side::Output ? outputs[port.index]
                                                     : nb::object(arguments[port.index]);
  };
  nb::list results;
  for (const int output : record_.outputs) results.append(outputs[output]);
  nb::list saved;
  for (const autodiff::Saved& each : record_.saved) {
    // Higher derivatives must pass through an overwritten argument too.
    const auto written = stand_ins.find({each.port.side, each.port.index});
    const bool is_written =
        written != stand_ins.end() && each.port.side == autodiff::Port::Side::Output;
    nb::object tensor = is_written ? written->second : tensor_at(each.port);
    if (each.is_tracked && !each.is_exclusive) tensor = tensor.attr("detach")();
    if (each.is_tracked) results.append(tensor);
    saved.append(tensor);
  }
  nb::list call;
  call.append(nb::make_tuple(backward_, nb::tuple(results), saved));
  for (const autodiff::Port input : record_.inputs) {
    const auto other = stand_ins.find({input.side, input.index});
    call.append(other == stand_ins.end() ? tensor_at(input) : other->second);
  }
  host_.record(nb::tuple(call));
  if (record_.outputs.size() == 1 || record_.saved.empty()) return;

  const nb::object context = results[0].attr("grad_fn");
  nb::list claims;
  for (const int output : record_.outputs) {
    outputs[output] = outputs[output][nb::ellipsis()];
    const nb::object claim = nb::cast(Claim());
    outputs[output].attr("grad_fn").attr("metadata")["spotweld"] = claim;
    claims.append(nb::weakref(claim));
  }
  context.attr("claims") = claims;
}

void add_history(std::span<const Recorder> recorders, const Specialization& plan,
                 const nb::tuple& arguments, std::span<nb::object> outputs) {
  using Side = autodiff::Port::Side;
  const auto is_input_from = [&](size_t first, Side side, int index) {
    return std::ranges::any_of(std::span(plan.records).subspan(first), [&](const auto& planned) {
      return std::ranges::any_of(planned.record.inputs, [&](autodiff::Port port) {
        return port.side == side && port.index == index;
      });
    });
  };
  const nb::tuple recorded = plan.replays.empty() ? arguments : apart_from_replays(plan, arguments);
  StandIns stand_ins;
  for (size_t i = 0; i < recorders.size(); ++i) {
    recorders[i].record(recorded, outputs, stand_ins);
    // Later nodes that use what an argument was overwritten with must lead to the argument itself,
    // or its hooks and its gradient would miss them.
    for (const auto [argument, output] : plan.replays) {
      if (std::ranges::count(plan.records[i].record.outputs, output) == 0 ||
          !is_input_from(i + 1, Side::Output, output)) {
        continue;
      }
      const nb::object tensor = arguments[argument];
      if (is_input_from(i + 1, Side::Argument, argument))
        stand_ins[{Side::Argument, argument}] = tensor.attr("clone")();
      stand_ins[{Side::Output, output}] = tensor.attr("copy_")(outputs[output]);
    }
  }
  for (const auto [argument, output] : plan.replays) {
    if (!stand_ins.contains({Side::Output, output}))
      arguments[argument].attr("copy_")(outputs[output]);
  }
}

void bind_autograd(nb::module_& module) {
  const nb::class_<BackwardPass> opaque(module, "BackwardPass");
  const nb::class_<Claim> claim(module, "Claim", nb::is_weak_referenceable());
  module.def("record_forward", &forward);
  module.def("record_backward", &backward);
}

}  // namespace spotweld
