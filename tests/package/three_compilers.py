"""Imports and uses compilers that each bring an LLVM, in the order given, then uses them again."""

import sys


def use_spotweld(turn):
    import torch

    import spotweld

    def program(x):
        return (x.sin() if turn else x.cos()) * 2

    x, before = torch.randn(100), spotweld.stats()["compiled"]
    torch.testing.assert_close(torch.compile(program, backend="spotweld")(x), program(x))
    assert spotweld.stats()["compiled"] == before + 1


def use_triton(turn):
    """It compiles for a GPU, and needs none."""
    import triton
    import triton.language as tl
    from triton.backends.compiler import GPUTarget

    globals()["tl"] = tl  # Triton looks there for a kernel's names.

    @triton.jit
    def double(x, size: tl.constexpr):
        at = x + tl.arange(0, size)
        tl.store(at, tl.load(at) * 2)

    triton.knobs.compilation.always_compile = True
    source = triton.compiler.ASTSource(
        double, signature={"x": "*fp32", "size": "constexpr"}, constexprs={"size": 64 << turn}
    )
    assert "st.global" in triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]


def use_numba(turn):
    import numba

    add = numba.njit(lambda x: x + turn)
    assert add(40) == 40 + turn
    assert "define" in add.inspect_llvm(add.signatures[0])


for turn in range(2):
    for name in sys.argv[1:]:
        globals()[f"use_{name}"](turn)
        print(name)
