"""Message passing, and products of sparse matrices."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import spotweld
from harness.agreement import assert_matches_eager, counting
from harness.gradients import assert_gradients_match, derivatives, leaf

pytestmark = [pytest.mark.own_target, pytest.mark.filterwarnings("ignore:Sparse")]
LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


@pytest.mark.parametrize("include_self", [False, True])
@pytest.mark.parametrize("reduction", ["sum", "mean", "amax", "amin", "prod"])
def test_scatter_reduce(reduction, include_self):
    def f(x, i, j):
        index = i[:, None].expand(-1, x.shape[1])
        return x.scatter_reduce(0, index, (x[j] * 2).round(), reduction, include_self=include_self)

    def with_ties(x, i, y):
        return x.scatter_reduce(1, i, y, reduction, include_self=include_self)

    x = torch.randn(50, 19)
    x[3, 4] = torch.nan
    assert_matches_eager(f, x, torch.randint(45, (200,)), torch.randint(50, (200,)))
    if reduction != "prod":
        x, y = (leaf(3, n).detach().round().requires_grad_() for n in (6, 12))
        assert_gradients_match(
            with_ties, x, torch.randint(5, (3, 10)), y[:, :10].detach().requires_grad_()
        )


def matrix(rows, columns, layout=torch.sparse_coo, entries=300):
    """As COO, it has duplicates."""
    indices = torch.stack([torch.randint(n, (entries,)) for n in (rows - 1, columns)])
    a = torch.sparse_coo_tensor(indices, torch.randn(entries).double(), (rows, columns))
    return a if layout == torch.sparse_coo else a.coalesce().to_sparse(layout=layout)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_products_and_their_gradients(layout):
    def f(a, x):
        return torch.sparse.mm(a, (a @ x).tanh()[:20]) + 1, a.mm(x) * 2, (a @ x[:, 0]).sin()

    compiled, x = spotweld.compile(f, fullgraph=True), leaf(20, 17)
    for entries in 300, 41, 0:
        a = matrix(30, 20, layout, entries)
        with counting() as counts:
            got = derivatives(lambda x, a=a: compiled(a, x), [x], 2)
        assert_close(got, derivatives(lambda x, a=a: f(a.to_dense(), x), [x], 2))
        assert counts["launched"] > 12 and not counts["fallbacks"]


def test_one_function_takes_every_layout_and_size_and_sees_changed_indices():
    compiled = spotweld.compile(lambda a, x: (a @ x).sin() * (a.layout == torch.sparse_csc))
    for size, layout in zip((9, 9, 9, 12, 15), LAYOUTS[1:] + LAYOUTS, strict=True):
        a, x = matrix(size, size, layout), leaf(size, 4)
        assert_close(compiled(a, x), (a.to_dense() @ x).sin() * (layout == torch.sparse_csc))
    a.row_indices().numpy()[0] = size - 1
    assert_close(compiled(a, x), (a.to_sparse_coo().to_dense() @ x).sin())


def test_bad_indices_are_named():
    compiled, x = spotweld.compile(lambda a, x: (a @ x).sin()), leaf(3, 4)

    def csr(pointers, columns):
        return torch.sparse_csr_tensor(pointers, columns, torch.ones(2).double(), (3, 3))

    with pytest.raises(RuntimeError, match="row pointer 2 is 1"):
        compiled(csr([0, 2, 1, 2], [0, 1]), x)
    with pytest.raises((RuntimeError, IndexError), match="index 7 is out of range"):
        compiled(csr([0, 1, 1, 2], [0, 7]), x)
    with pytest.raises((RuntimeError, IndexError), match="index -1 is out of range"):
        spotweld.compile(lambda a, x: a * x.sin())(
            torch.sparse_coo_tensor([[-1], [0]], [1.0], (2, 2)), torch.ones(2, 2)
        )


def test_a_product_is_computed_only_on_the_pattern():
    def f(s, u, v):
        return (s * (u @ v.T).sigmoid()).coalesce().values()

    args = matrix(500, 400).coalesce(), torch.randn(500, 24).double(), torch.randn(400, 24).double()
    assert_close(spotweld.compile(f)(*args), f(*args))
    kernels = spotweld.explain(f, *args).kernels
    assert kernels and not any(kernel.flops for kernel in kernels)


def test_pytorch_runs_other_sparse_ops_and_the_dense_ones_get_kernels():
    def f(a, x):
        b = a.detach().mul(2).coalesce()
        return (
            (torch.sparse.mm(a, x.exp() + 1).sin() * (b @ x)).sum()
            + x.to_sparse().sum()
            + (a @ x).sum()
        )

    a, x = matrix(9, 9).coalesce().requires_grad_(), leaf(9, 4)
    with counting() as counts:
        got = spotweld.compile(f)(a, x)
    assert counts["launched"] >= 2
    assert_close(*(torch.autograd.grad(y, (a, x)) for y in (got, f(a, x))))


@pytest.mark.filterwarnings("ignore:Spotweld cannot")
@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize(
    "f",
    [
        lambda a, x: x * (a.values() * 2).sum(),
        lambda a, x: a.t() @ x,
        lambda a, x: checkpoint(lambda x: (a @ x).sin(), x * 2, use_reentrant=False),
    ],
)
def test_views_and_checkpoints(f, layout):
    a, args = matrix(9, 9).coalesce().to_sparse(layout=layout), [leaf(9, 4)]
    sides = spotweld.compile(f), f
    assert_close(*(derivatives(lambda x, side=side: side(a, x), args, 1) for side in sides))


@pytest.mark.filterwarnings("ignore:Spotweld cannot")
def test_dense_dimensions_are_guarded():
    compiled, x = spotweld.compile(lambda a, x: a * x.sin()), torch.randn(3, 3)
    for a in x.to_sparse(), x.to_sparse(1):
        assert_close(compiled(a, x).to_dense(), x * x.sin())


def test_explain_takes_a_sparse_buffer():
    class Propagate(torch.nn.Module):
        def forward(self, x):
            return (self.a @ x).relu()

    model = Propagate()
    model.register_buffer("a", matrix(9, 9))
    assert "scatter" in [x.schedule for x in spotweld.explain(model, leaf(9, 4)).kernels]
