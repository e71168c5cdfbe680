#pragma once
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "spotweld/torchscript/host.h"

namespace spotweld::torchscript {

/// One overload, and what the executor may do with a call of it.
struct Operator {
  int id = 0;
  std::string name;  ///< "add", for reports.
  std::optional<Schema> schema;
  std::unique_ptr<HostOp> host;

  std::string table_name;         ///< Empty if the op table lacks it.
  std::string functional;         ///< See Call::functional.
  bool table_takes_more = false;  ///< The table's form ends with an operand that this one lacks.
  bool returns_tensors = false;   ///< And nothing else.
  bool is_cut = false;            ///< A view by position, such as `select`.

  /// Whether a call has a chance of waiting in a trace.
  bool may_wait() const {
    return !table_name.empty() || (returns_tensors && host->traits.is_composite);
  }
};

using OperatorRef = std::shared_ptr<const Operator>;

/// Makes one Operator for each schema.
class Linker {
 public:
  explicit Linker(const Host& host) : host_(host) {}

  /// `schema` is empty for an op that has none.
  OperatorRef link(const std::string& kind, const std::string& schema, const Handle& callee = {});

  /// The schema of the first overload that takes these types, if there is one.
  std::optional<std::string> resolve(const std::string& kind,
                                     std::span<const Type* const> operands);

 private:
  const Host& host_;
  int count_ = 0;
  std::map<std::pair<std::string, Handle>, OperatorRef> linked_;
  std::map<std::string, std::vector<std::pair<std::string, Schema>>> overloads_;
};

}  // namespace spotweld::torchscript
