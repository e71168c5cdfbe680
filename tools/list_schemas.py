"""Writes the parameters of each op, as PyTorch declares them, for Spotweld to check calls by.

Run it after adding an op to the table and building the extension.
"""

from pathlib import Path

import torch

from spotweld import _core

HEADER = Path(__file__).resolve().parents[1] / "src/spotweld/ops/schema_table.h"
NOT_IN_ATEN = {
    "grad": "Tensor y, Tensor[] xs, Tensor? cotangent",
    "prims::fma": "Tensor a, Tensor b, Tensor c",
    "spotweld::detached_copy": "Tensor self",
}
TEMPLATE = """\
// Written by tools/list_schemas.py, from PyTorch's schemas.
#pragma once
#include <string_view>

namespace spotweld::ops {{

struct SchemaRow {{
  std::string_view parameters;  ///< With ", " between them, and nowhere else.
  std::string_view ops;         ///< With spaces between them.
}};

// clang-format off
inline constexpr SchemaRow kSchemaRows[] = {{
{rows}}};
// clang-format on

}}  // namespace spotweld::ops
"""


def header() -> str:
    parameters, known = dict(NOT_IN_ATEN), set(_core.all_ops()) - set(NOT_IN_ATEN)
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        op = f"{name}.{schema.overload_name}".rstrip(".")
        if namespace == "aten" and op in known:
            parameters[op] = _core.parameters_in(str(schema))
    sharing: dict[str, list[str]] = {}
    for op, text in sorted(parameters.items()):
        sharing.setdefault(text, []).append(op)
    rows = (f'    {{"{text}", "{" ".join(ops)}"}},\n' for text, ops in sharing.items())
    return TEMPLATE.format(rows="".join(rows))


if __name__ == "__main__":
    HEADER.write_text(header(), "utf-8")
