#include "spotweld/frontend/program_builder.h"

#include <algorithm>
#include <utility>

#include "spotweld/ops/split.h"

namespace spotweld {
namespace {

void rename(Operand::List& operands, const std::vector<Ref>& names) {
  for_each_ref(operands, [&](Ref& ref) { ref = names.at(ref.id); });
}

std::vector<Ref> renamed(std::vector<Ref> refs, const std::vector<Ref>& names) {
  for (Ref& ref : refs) ref = names.at(ref.id);
  return refs;
}

}  // namespace

Ref ProgramBuilder::add_argument() {
  is_argument_.push_back(true);
  return {static_cast<int>(is_argument_.size()) - 1};
}

std::vector<Ref> ProgramBuilder::add_call(Call call) {
  std::vector<Ref> results(call.result_count);
  for (Ref& result : results) {
    result.id = static_cast<int>(is_argument_.size());
    is_argument_.push_back(false);
  }
  calls_.push_back(std::move(call));
  return results;
}

std::vector<Ref> ProgramBuilder::splice(const Program& piece, std::vector<Ref> arguments,
                                        const std::string& location) {
  ensure(std::ssize(arguments) == piece.argument_count, "a piece gets all of its arguments");
  ensure(calls_.empty() || piece.residence.device == residence_.device,
         "a program's pieces are on one device");
  const bool was_current = std::exchange(residence_, piece.residence).is_current;
  residence_.is_current |= was_current;
  std::vector<Ref> names = std::move(arguments);
  for (Call call : piece.calls) {
    rename(call.operands, names);
    call.location = location;
    for (const Ref result : add_call(std::move(call))) names.push_back(result);
  }
  return renamed(piece.results, names);
}

Program ProgramBuilder::finish(const std::vector<Ref>& results, DType default_dtype,
                               const std::vector<Ref>& private_values) const {
  const auto argument_count =
      static_cast<int>(std::count(is_argument_.begin(), is_argument_.end(), true));
  int next_argument = 0;
  int next_result = argument_count;
  std::vector<Ref> names;
  names.reserve(is_argument_.size());
  for (const bool is_argument : is_argument_) {
    names.push_back({is_argument ? next_argument++ : next_result++});
  }
  Program program{argument_count,
                  calls_,
                  renamed(results, names),
                  default_dtype,
                  renamed(private_values, names),
                  residence_};
  for (Call& call : program.calls) rename(call.operands, names);
  return program;
}

}  // namespace spotweld
