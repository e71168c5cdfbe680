#include "spotweld/torchscript/liveness.h"

#include <algorithm>
#include <iterator>
#include <set>

namespace spotweld::torchscript {
namespace {

/// Walks backwards, so the first use that it meets is the last to run.
class Liveness {
 public:
  explicit Liveness(int register_count) : is_live_(register_count) {}

  /// Returns the outer registers that were dead after the body and are live before it.
  std::set<int> walk(Body& body) {
    std::set<int> revived;
    const auto read = [&](const auto& registers, std::vector<int>& dead) {
      for (const int each : registers) {
        if (each < 0 || is_live_[each] != 0) continue;
        is_live_[each] = 1;
        revived.insert(each);
        dead.push_back(each);
      }
    };
    const auto define = [&](const std::vector<int>& registers, std::vector<int>& dead) {
      for (const int each : registers) {
        if (revived.erase(each) == 0) dead.push_back(each);
      }
    };

    read(body.results, body.dead_at_end);
    for (auto it = body.instructions.rbegin(); it != body.instructions.rend(); ++it) {
      define(it->outputs, it->dead_after);
      if (it->opcode == Opcode::If) {
        std::vector<int> cleared_inside;
        read(walk_branches(it->bodies[0], it->bodies[1]), cleared_inside);
      } else if (!it->bodies.empty()) {
        // The next iteration needs what this one reads from outside.
        read(free_registers(it->bodies[0]), it->dead_after);
        walk(it->bodies[0]);
      }
      it->is_last_use.resize(it->inputs.size());
      for (size_t i = it->inputs.size(); i-- > 0;) {
        std::vector<int> dead;
        read(std::span(it->inputs).subspan(i, 1), dead);
        it->is_last_use[i] = dead.empty() ? 0 : 1;
      }
    }
    define(body.parameters, body.dead_at_start);
    return revived;
  }

 private:
  /// What only one branch reads is dead at the start of the other.
  std::set<int> walk_branches(Body& first, Body& second) {
    const auto walk_alone = [&](Body& branch) {
      std::set<int> revived = walk(branch);
      for (const int each : revived) is_live_[each] = 0;
      return revived;
    };
    std::set<int> a = walk_alone(first);
    std::set<int> b = walk_alone(second);
    std::ranges::set_difference(b, a, std::back_inserter(first.dead_at_start));
    std::ranges::set_difference(a, b, std::back_inserter(second.dead_at_start));
    a.merge(b);
    return a;
  }

  static std::set<int> free_registers(const Body& body) {
    std::set<int> free(body.results.begin(), body.results.end());
    for (auto it = body.instructions.rbegin(); it != body.instructions.rend(); ++it) {
      for (const int each : it->outputs) free.erase(each);
      for (const Body& inner : it->bodies) free.merge(free_registers(inner));
      free.insert(it->inputs.begin(), it->inputs.end());
    }
    for (const int each : body.parameters) free.erase(each);
    return free;
  }

  Table<char> is_live_;
};

}  // namespace

void mark_dead_registers(Body& body, int register_count) { Liveness(register_count).walk(body); }

}  // namespace spotweld::torchscript
