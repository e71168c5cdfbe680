#pragma once
#include <cstdint>
#include <string>
#include <vector>

#include "spotweld/text/lexer.h"

namespace spotweld::torchscript {

enum class TypeKind : uint8_t {
  Any,  ///< Also a type variable, and what only the host understands, such as a class.
  None,
  Bool,
  Int,
  Float,
  Number,
  String,
  Device,
  Tensor,
  Optional,
  List,
  Tuple,
  Dict,
};

/// A static type. Recorded sizes and dtypes are dropped: a program runs on any.
struct Type {
  TypeKind kind = TypeKind::Any;
  std::string name = {};  ///< As written, if it has no elements. Dtypes are ints named ScalarType.
  std::vector<Type> elements = {};
  bool is_aliased = false;  ///< `Tensor(a)`, in a schema.
  bool is_written = false;  ///< `Tensor(a!)`

  /// What an optional holds; any other type itself.
  const Type& required() const { return kind == TypeKind::Optional ? elements[0] : *this; }

  bool holds_tensors() const;
};

/// Reads a type as graphs and schemas print it.
Type read_type(text::Lexer& lexer);

/// As Python writes it: "Optional[List[int]]".
std::string to_string(const Type& type);

/// Whether every value of type `given` is a `wanted`.
bool accepts(const Type& wanted, const Type& given);

}  // namespace spotweld::torchscript
