#include "spotweld/ops/split.h"

#include <map>

#include "spotweld/ops/decompose.h"

namespace spotweld {

Lifetimes::Lifetimes(const Program& program) {
  last_use.resize(static_cast<size_t>(program.argument_count), -1);
  for (const Call& call : program.calls) {
    const int number = first_result.add(last_use.count());
    for_each_ref(call.operands, [&](Ref ref) { last_use[ref.id] = number; });
    last_use.resize(last_use.size() + static_cast<size_t>(call.result_count), -1);
  }
  const int end = first_result.add(last_use.count());
  for (const Ref ref : program.results) last_use[ref.id] = end;
}

Piece piece_of(const Program& whole, const Lifetimes& lifetimes, int first, int last) {
  const int made = lifetimes.first_result[first];
  Piece piece{{.calls = {whole.calls.begin() + first, whole.calls.begin() + last},
               .results = {},
               .default_dtype = whole.default_dtype,
               .residence = whole.residence}};
  Program& program = piece.program;
  std::map<int, int> names;
  for (const Call& call : program.calls) {
    for_each_ref(call.operands, [&](Ref ref) {
      if (ref.id >= made || !names.emplace(ref.id, program.argument_count).second) return;
      ++program.argument_count;
      piece.arguments.push_back(ref);
    });
  }
  for (int id = made; id < lifetimes.first_result[last]; ++id) {
    names[id] = program.argument_count + id - made;
    if (lifetimes.last_use[id] < last) continue;
    piece.results.push_back({id});
    program.results.push_back({names[id]});
  }
  for (Call& call : program.calls)
    for_each_ref(call.operands, [&](Ref& ref) { ref.id = names.at(ref.id); });
  // A later piece could change what this one keeps for its backward pass.
  for (const Ref ref : may_mutate(whole) ? std::vector<Ref>() : whole.private_values) {
    if (names.contains(ref.id)) program.private_values.push_back({names[ref.id]});
  }
  for (const Ref ref : whole.constants) {
    if (names.contains(ref.id)) program.constants.push_back({names[ref.id]});
  }
  return piece;
}

}  // namespace spotweld
