#pragma once
#include <nanobind/nanobind.h>

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "bindings/frozen_weights.h"
#include "bindings/launcher.h"
#include "spotweld/compiler/region.h"

namespace spotweld {

/// A region as Python calls it: tensors and numbers in, tensors out.
///
/// A call that must be split runs piece by piece, with PyTorch's ops between the pieces. Each piece
/// is a region that remembers its own plans and refusals.
class TorchRegion {
 public:
  /// `fallback(reason, *arguments)` takes over a call of which kernels can take no part.
  TorchRegion(TorchHost& host, Program program, const Options& options, std::vector<int> donated,
              nb::callable fallback);

  /// Returns the only result, or else a tuple. Results that need a gradient get a `grad_fn`.
  nb::object run(const nb::args& arguments) { return run_observed(nb::handle(), arguments); }
  /// The same, and tells an `Explainer` of spotweld/_explain/explainer.py what runs, unless that is
  /// null.
  nb::object run_observed(nb::handle explainer, const nb::args& arguments);

  /// See Launcher::Context.
  bool grows = false;
  /// Whether it asks for each argument's Form and misalignment, which costs a call some time.
  bool looks_closely = false;

  /// See Region::anticipate. Each example is a number, or a tensor's (dtype, sizes, strides,
  /// whether it needs a gradient).
  void anticipate(const nb::list& examples);

 private:
  struct Part {
    Piece piece;
    std::vector<int> donated;
    Launcher launcher;
    std::optional<Region> region = {};  // Made when it is first needed: its target may be missing.
    FrozenWeights weights = {};
  };

  Region& region_of(Part& part);
  /// A call's arguments as kernels read them.
  struct Loan {
    nb::tuple memory;
    std::vector<Argument> borrowed = {};
  };

  /// Borrows the arguments into `loan`, which starts with the caller's own.
  std::shared_ptr<const Decision> decide(Part& part, Loan& loan);
  nb::object launch(Part& part, std::shared_ptr<const Decision> decision,
                    const nb::tuple& arguments, const Loan& loan, nb::handle explainer);
  void report(const Part& part, const Specialization& plan, std::vector<Argument> borrowed,
              nb::handle explainer) const;
  nb::object run_in_pieces(const nb::tuple& arguments, const Refusal& first, nb::handle explainer);
  /// Leaves the results in `values`, unless the piece must be split again.
  std::optional<Refusal> run_piece(int first, int last, std::vector<nb::object>& values,
                                   nb::handle explainer);
  void run_in_pytorch(int call, const std::string& reason, std::vector<nb::object>& values,
                      nb::handle explainer) const;
  /// Kernels that fail a check have written nothing, so PyTorch makes the writes that came before
  /// the failing op. Not on a GPU, where its own form of that op would end the context.
  void make_earlier_writes(const Program& program, const nb::tuple& arguments) const;
  void drop_dead(const std::vector<Ref>& read, int next_call,
                 std::vector<nb::object>& values) const;
  void note_fallback(const std::string& reason) const;

  TorchHost& host_;
  Options options_;
  Part whole_;
  nb::callable fallback_;
  std::optional<Lifetimes> lifetimes_;         // Once it has been split.
  std::map<std::pair<int, int>, Part> parts_;  // By their range of calls. Guarded by the GIL.
};

}  // namespace spotweld
