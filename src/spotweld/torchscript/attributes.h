#pragma once
#include <map>
#include <set>
#include <string>
#include <vector>

#include "spotweld/torchscript/trace.h"

namespace spotweld::torchscript {

/// Marks these containers, and those within them, as ones whose changes the host sees.
void mark_shared(std::span<const Value> values);

/// One call's access to the attributes of the host's objects. The host hands out copies of lists
/// and dicts; this makes them behave as the references that a script expects.
class Attributes {
 public:
  Attributes(const Host& host, Trace& trace) : host_(host), trace_(trace) {}

  /// With a `finder`, all the attributes that hold one container give one copy of it.
  Value get(const Handle& object, const std::string& name, const Handle& finder);
  /// For a place in a loop: asks the host again only if something may have changed.
  Value get(const Handle& object, const std::string& name, const Handle& finder,
            const Place& place);
  void set(const Handle& object, const std::string& name, const Handle& finder, const Value& value);

  /// Changes to the copy will be written back too.
  void borrow(const Loan& loan);

  /// Gives the host the containers that have changed.
  void write_back();

  /// After the host has run code that may have set any attribute.
  void distrust();

  /// Ends a call.
  void clear();

 private:
  struct Copy {
    Handle object;
    int64_t identity;
    std::string name;
    Value value;
    bool is_loan;  // Otherwise it has one name, and is written back by that.
    bool is_current = true;
  };

  Value copy_of(const Original& original, Value contents);

  std::vector<Copy>::iterator find(const Handle& object, const std::string& name);

  const Host& host_;
  Trace& trace_;
  std::vector<Copy> copies_;
  std::vector<Loan> loans_;  // Their originals may have several names, and are changed in place.
  std::set<int64_t> stale_;  // The identities of the loans that the host may have changed.
  std::map<int, std::pair<Handle, Value>> reads_;  // By place.
};

}  // namespace spotweld::torchscript
