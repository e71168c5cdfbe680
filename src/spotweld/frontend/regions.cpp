#include "spotweld/frontend/regions.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "spotweld/frontend/program_builder.h"
#include "spotweld/support/table.h"

namespace spotweld {
namespace {

constexpr int kNone = -1;

bool do_the_same(const HostStep& one, const HostStep& other) {
  if (!one.program || !other.program || one.donated != other.donated) return false;
  const auto ends = [](const Program& x) {
    return std::tie(x.argument_count, x.results, x.default_dtype, x.private_values, x.constants,
                    x.residence.device, x.residence.is_current);
  };
  const auto work = [](const Call& x) { return std::tie(x.op, x.operands, x.result_count); };
  return ends(*one.program) == ends(*other.program) &&
         std::ranges::equal(one.program->calls, other.program->calls, {}, work, work);
}

class RegionBuilder {
 public:
  explicit RegionBuilder(const HostGraph& graph)
      : graph_(graph), sources_(graph.slot_count, kNone), users_(graph.slot_count) {
    for (int number = 0; number < std::ssize(graph.nodes); ++number) {
      const HostNode& node = graph.nodes[number];
      for (const int slot : node.results) sources_[slot] = number;
      for (const int slot : node.facts.inputs) users_[slot].push_back(number);
      NodeFacts& facts = facts_.emplace_back(node.facts);
      for (std::vector<int>* slots : {&facts.inputs, &facts.aliases, &facts.writes}) {
        for (int& slot : *slots) slot = sources_[slot];
        std::erase(*slots, kNone);
      }
      // Any work may fail, so it keeps its order with the writes to the caller's memory. One input
      // stands for all of that.
      const bool works = facts.kind == NodeKind::Compute || facts.kind == NodeKind::Fallback;
      if (works && !node.is_bookkeeping && facts_[0].kind == NodeKind::Input)
        facts.inputs.push_back(0);
    }
    changes_ = last_changes(facts_);
  }

  std::vector<HostStep> run(bool single_ops) const {
    std::vector<HostStep> steps;
    for (const Segment& segment : form_segments(facts_, single_ops)) {
      if (segment.fused) {
        HostStep step = region_of(segment.nodes);
        const auto twin = std::ranges::find_if(steps, [&](const HostStep& earlier) {
          return node(segment.nodes[0]).facts.grows && do_the_same(earlier, step);
        });
        if (twin != steps.end()) step.twin = twin - steps.begin();
        steps.push_back(std::move(step));
        continue;
      }
      for (const int number : segment.nodes)
        steps.push_back({{number}, {}, node(number).facts.inputs, node(number).results});
    }
    return steps;
  }

 private:
  const HostNode& node(int number) const { return graph_.nodes[static_cast<size_t>(number)]; }

  HostStep region_of(const std::vector<int>& members) const {
    HostStep step{members};
    const auto is_inside = [&](int number) { return std::ranges::binary_search(members, number); };
    std::set<int> seen;
    const auto take = [&](const std::vector<int>& slots) {
      for (const int slot : slots) {
        if (!is_inside(sources_[slot]) && seen.insert(slot).second) step.inputs.push_back(slot);
      }
    };
    for (const int number : members) take(node(number).facts.inputs);
    for (const int number : members) {
      take(node(number).arguments);
      std::ranges::copy_if(node(number).results, std::back_inserter(step.outputs),
                           [&](int slot) { return !std::ranges::all_of(users_[slot], is_inside); });
    }
    step.program = program_of(step);
    step.written = written_by(step);
    if (!may_donate(step)) return step;
    const bool is_tracked = any_tracked(step.outputs);
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      const int slot = step.inputs[i];
      if (sources_[slot] == kNone || !std::ranges::all_of(users_[slot], is_inside)) continue;
      const HostNode& source = node(sources_[slot]);
      if (source.library != nullptr && source.facts.aliases.empty() &&
          (!source.is_tracked || (is_tracked && !source.library->saves_result)))
        step.donated.push_back(i);
    }
    return step;
  }

  bool any_tracked(const std::vector<int>& slots) const {
    return std::ranges::any_of(slots, [&](int slot) { return node(sources_[slot]).is_tracked; });
  }

  /// A library's results that only one region reads may be overwritten: by its outputs, or else, if
  /// autograd records it, by gradients. Such a result may be a view of a hidden tensor, so no
  /// output that takes its memory may reach the caller or autograd, which could notice.
  bool may_donate(const HostStep& step) const {
    const auto could_notice = [&](int user) {
      return user + 1 == std::ssize(graph_.nodes) || node(user).is_tracked;
    };
    return any_tracked(step.outputs) || std::ranges::none_of(step.outputs, [&](int slot) {
             return std::ranges::any_of(users_[slot], could_notice);
           });
  }

  std::vector<int> written_by(const HostStep& step) const {
    std::set<int> slots;
    for (const int number : std::views::reverse(step.nodes)) {
      const NodeFacts& facts = node(number).facts;
      slots.insert(facts.writes.begin(), facts.writes.end());
      if (std::ranges::any_of(node(number).results, [&](int slot) { return slots.contains(slot); }))
        slots.insert(facts.aliases.begin(), facts.aliases.end());
    }
    std::vector<int> written;
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      if (slots.contains(step.inputs[i])) written.push_back(i);
    }
    return written;
  }

  Program program_of(const HostStep& step) const {
    ProgramBuilder builder;
    std::map<int, Ref> refs;
    const auto refs_of = [&](const std::vector<int>& slots) {
      std::vector<Ref> list;
      for (const int slot : slots) list.push_back(refs.at(slot));
      return list;
    };
    for (const int slot : step.inputs) refs[slot] = builder.add_argument();
    DType default_dtype = DType::F32;  // Only a barrier changes it.
    for (const int number : step.nodes) {
      const HostNode& op = node(number);
      const std::vector<Ref> results =
          op.program != nullptr ? builder.splice(*op.program, refs_of(op.arguments), op.location)
                                : refs_of(op.arguments);
      for (size_t i = 0; i < op.results.size(); ++i) refs[op.results[i]] = results.at(i);
      if (op.program != nullptr) default_dtype = op.program->default_dtype;
    }
    std::vector<int> hidden;
    for (const auto* slots : {&step.inputs, &step.outputs}) {
      std::ranges::copy_if(*slots, std::back_inserter(hidden), [&](int slot) {
        return sources_[slot] != kNone && changes_[sources_[slot]] <= step.nodes.back();
      });
    }
    Program program = builder.finish(refs_of(step.outputs), default_dtype, refs_of(hidden));
    for (int i = 0; i < std::ssize(step.inputs); ++i) {
      const int source = sources_[step.inputs[i]];
      if (source != kNone && node(source).is_constant) program.constants.push_back({i});
    }
    return program;
  }

  const HostGraph& graph_;
  Table<int> sources_;
  Table<std::vector<int>> users_;
  std::vector<NodeFacts> facts_;  // Naming nodes.
  std::vector<int> changes_;
};

}  // namespace

std::vector<HostStep> build_regions(const HostGraph& graph, bool single_ops) {
  return RegionBuilder(graph).run(single_ops);
}

}  // namespace spotweld
