#include "spotweld/support/error.h"

namespace spotweld {

void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args) {
  const std::string message = fmt::vformat(format, args);
  throw Error(kind,
              kind == ErrorKind::Internal ? "internal error in Spotweld: " + message : message);
}

}  // namespace spotweld
