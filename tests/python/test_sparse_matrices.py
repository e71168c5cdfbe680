"""Sparse matrices in compiled programs."""

import pytest
import torch
from torch._dynamo.utils import counters
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import spotweld
from harness.agreement import counting
from harness.contractions import aten_kernels
from harness.gradients import derivatives, leaf
from harness.older_torch import IS_OLDER, skip_if_older
from harness.scripting import script
from spotweld._torch.sparse_matrix import parts_of

pytestmark = [pytest.mark.own_target, pytest.mark.filterwarnings("ignore:Sparse")]
LAYOUTS = COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc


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
        assert counts["launched"] > (12 if entries else 0) and not counts["fallbacks"]


S = torch.sparse
# The matrix is 12 by 9. Each program comes with the layouts that eager takes.
SPELLINGS = {
    "addmm": (LAYOUTS, lambda a, x, y: torch.addmm(y.T, a, x, beta=0.5, alpha=2)),
    "beta of 0": (LAYOUTS, lambda a, x, y: torch.addmm(y.T.detach().log(), a, x, beta=0)),
    "sparse.addmm": (LAYOUTS, lambda a, x, y: S.addmm(y[:, 0], a, x)),
    "addmv": (LAYOUTS[1:], lambda a, x, y: torch.addmv(y[0], a, x[:, 0])),
    "from the left": (LAYOUTS, lambda a, x, y: (y @ a, y[0] @ a, S.mm(y, a))),
    "linear": (LAYOUTS, lambda a, x, y: torch.nn.functional.linear(x.T, a)),
    "transposed": (LAYOUTS, lambda a, x, y: (a.t() @ y.T, a.transpose(0, 1).mm(y.T))),
    "attribute": ([COO], lambda a, x, y: a.T @ y.T),
    "sum": ([CSR], lambda a, x, y: S.mm(a, x, "sum")),
    "mean": ([CSR], lambda a, x, y: S.mm(a, x, reduce="mean")),
    "amax": ([CSR], lambda a, x, y: S.mm(a, x, "amax")),
    "ties": ([CSR], lambda a, x, y: S.mm(a, x - x.detach(), "min")),
    "numbers": ([COO], lambda a, x, y: (-a * 3 / 2) @ x),
    "sampled": ([COO], lambda a, x, y: a * (x @ y).T),
    "sampled_addmm": ([CSR], lambda a, x, y: S.sampled_addmm(a, y.T, x.T, beta=2, alpha=3)),
    "softmax": ([COO], lambda a, x, y: S.mm(S.softmax(a * (y.T @ x.T), 1), x)),
    "log_softmax": ([COO], lambda a, x, y: S.log_softmax(a * (y.T @ x.T), dim=0)),
    "row sums": ([COO], lambda a, x, y: S.sum(a * (y.T @ x.T), 1).to_dense()),
    "total": ([COO], lambda a, x, y: S.sum(a * (y.T @ x.T))),
}
WITHOUT_GRADIENT = {
    "rows scaled": ([COO], lambda a, x, y: (a * y[:1].T * x[:, 0], (x[:, 0] * a) @ x)),
    "masked": ([CSR], lambda a, x, y: (a * (y.T @ x.T), a * 2)),
    "sums": (LAYOUTS[:2], lambda a, x, y: (a.sum(0, keepdim=True).to_dense() @ x, a.sum())),
    "escaping": ([COO], lambda a, x, y: (a.t() * (x @ y), a.t(), S.sum(a * 2, 0), a.coalesce())),
}


def require_fakes(layout):
    if IS_OLDER and layout != COO:
        pytest.skip("an older PyTorch cannot make a fake compressed tensor, so the graph breaks")


def densely(results):
    return [x.to_dense() for x in (results if isinstance(results, tuple) else [results])]


@pytest.mark.parametrize(
    ("name", "layout"),
    [(name, x) for name, (layouts, _) in (SPELLINGS | WITHOUT_GRADIENT).items() for x in layouts],
)
def test_every_spelling(name, layout):
    if name in ("transposed", "sampled_addmm", "masked", "sums"):
        require_fakes(layout)
    if name == "attribute" and IS_OLDER:
        pytest.skip("an older Dynamo reads the attribute as it is, so the graph breaks")
    f, has_gradient = (SPELLINGS | WITHOUT_GRADIENT)[name][1], name in SPELLINGS
    compiled = spotweld.compile(f, fullgraph=True, options={"strict": name != "escaping"})
    args = [x.requires_grad_(has_gradient) for x in (leaf(9, 5), leaf(5, 12))]
    for entries in 60, 7:
        a = matrix(12, 9, layout, entries)
        compiled(a, *args)
        with counting() as counts, torch.profiler.profile() as profile:
            got = compiled(a, *args)
        want = f(a, *args)
        assert_close(densely(got), densely(want))
        for mine, eager in zip(tree_leaves(got), tree_leaves(want), strict=True):
            assert mine.layout == eager.layout
            assert mine.layout != torch.strided or mine.stride() == eager.stride()
        assert counts["launched"] and not counts["fallbacks"]
        ran = {event.name for event in profile.events()}
        assert not ran & {"aten::addmm", "aten::mul", "aten::_sparse_softmax", "aten::index_add"}
        if has_gradient:
            losses = (sum(x.cos().sum() for x in densely(each)) for each in (got, want))
            assert_close(*(torch.autograd.grad(x, args, materialize_grads=True) for x in losses))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_a_learned_matrix_has_eagers_gradients(layout):
    def f(a, x):
        return S.mm(a, x).sin(), (a @ x).sin()

    a, x = matrix(12, 9, layout).requires_grad_(), leaf(9, 4)
    compiled = spotweld.compile(f, fullgraph=True)
    for got, want in zip(compiled(a, x), f(a, x), strict=True):
        mine, eager = (torch.autograd.grad(y.sum(), (a, x), retain_graph=True) for y in (got, want))
        assert mine[0].layout == eager[0].layout
        assert_close(densely(mine), densely(eager))
    assert len(spotweld.explain(f, a, x).fallbacks) == 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_matrix_made_inside_has_gradients_by_its_values(layout):
    require_fakes(layout)
    a = matrix(12, 9, layout, 40)
    rows, columns = a._indices() if layout == COO else parts_of(a)[:2]
    make = torch.sparse_csr_tensor if layout == CSR else torch.sparse_csc_tensor

    def f(values, x):
        if layout == COO:
            return torch.sparse_coo_tensor(torch.stack([rows, columns]), values.exp(), (12, 9)) @ x
        return make(rows, columns, values.exp(), size=(12, 9)) @ x

    def reference(values, x):
        pairs = rows, columns
        if layout != COO:
            runs = torch.repeat_interleave(rows.diff())
            pairs = (runs, columns) if layout == CSR else (columns, runs)
        return values.new_zeros(12, 9).index_put(pairs, values.exp(), True) @ x

    compiled = spotweld.compile(f, fullgraph=True, options={"strict": True})
    args = [leaf(len(columns)), leaf(9, 4)]
    assert_close(derivatives(compiled, args, 2), derivatives(reference, args, 2))


def test_writes_between_two_products_are_seen():
    def f(indices, values, x):
        a = torch.sparse_coo_tensor(indices, values, (12, 9))
        before = S.softmax(a, 1) @ x
        values.mul_(2)
        return before, S.softmax(a, 1) @ x, a @ x

    a, x = matrix(12, 9), torch.randn(9, 4).double()
    sides = spotweld.compile(f, fullgraph=True), f
    assert_close(*(side(a._indices(), a._values().clone(), x) for side in sides))


@pytest.mark.parametrize("columns", [1, 2, 4, 7, 16, 40, 130])
@pytest.mark.parametrize("index_dtype", [torch.int32, torch.int64])
def test_compressed_rows_need_no_scatter_and_new_counts_no_code(columns, index_dtype):
    def f(a, x):
        return (a @ x + 1).relu()

    def csr(entries):
        a = matrix(300, 200, CSR, entries)
        pointers, others, values, _ = parts_of(a)
        parts = pointers.to(index_dtype), others.to(index_dtype), values.float()
        return torch.sparse_csr_tensor(*parts, a.shape)

    compiled, x = spotweld.compile(f, fullgraph=True), torch.randn(200, columns)
    for entries in 3000, 3300:
        a = csr(entries)
        with counting() as counts:
            assert_close(compiled(a, x), f(a, x), rtol=1e-4, atol=1e-4)
    assert counts["launched"] and not counts["compiled"]
    last = spotweld.explain(f, a, x).kernels[-1]
    assert last.schedule == "segments" and "relu" in last.ops


def test_one_function_takes_every_layout_and_size_and_sees_changed_indices():
    compiled = spotweld.compile(lambda a, x: (a @ x).sin() * (a.layout == torch.sparse_csc))
    for size, layout in zip((9, 9, 9, 12, 15), LAYOUTS[1:] + LAYOUTS, strict=True):
        a, x = matrix(size, size, layout), leaf(size, 4)
        assert_close(compiled(a, x), (a.to_dense() @ x).sin() * (layout == torch.sparse_csc))
    a.row_indices().numpy()[0] = size - 1
    assert_close(compiled(a, x), (a.to_sparse_coo().to_dense() @ x).sin())


class Convolution(torch.nn.Module):
    def __init__(self, a):
        super().__init__()
        self.register_buffer("a", a)

    def forward(self, b, x):
        y = torch.addmm(x, self.a, (b @ x.sin()).relu(), beta=2, alpha=3)
        return torch.sparse.mm(b, y).tanh(), b.mv(x[:, 0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("route", ["scripted", "exported"])
def test_under_jit(route, layout):
    model, b, x = Convolution(matrix(9, 9, layout)), matrix(9, 9, layout), leaf(9, 4)
    make = torch.export.export if route == "exported" else lambda model, args: script(model)
    jitted = spotweld.jit(make(model, (b, x)))
    for b in matrix(9, 9, layout), matrix(9, 9, layout, 5):
        sides = (lambda x, side=side, b=b: side(b, x) for side in (jitted, model))
        assert_close(*(derivatives(side, [x], 2 if layout == COO else 1) for side in sides))
    ran = aten_kernels(lambda: jitted(b, x))
    assert not ran & {"mm", "mv", "addmm", "_sparse_addmm", "index_add", "relu"}
    if route == "scripted":
        assert_close(jitted(b.to_dense(), x), model(b, x))


@skip_if_older("fake sparse tensors with symbolic sizes")
@pytest.mark.parametrize("is_training", [False, True])
def test_coo_matrices_of_any_size_share_a_trace(is_training):
    def f(a, x):
        return (S.softmax(a * (x[:3].T @ x[:3]).sum(), 1) @ x).relu() + (a * (x @ x.T)).t() @ x

    compiled, before = spotweld.compile(f, fullgraph=True), counters["stats"]["unique_graphs"]
    for size in range(10, 22):
        a, x = matrix(size, size), torch.randn(size, 4).double()
        with torch.set_grad_enabled(is_training):
            assert_close(compiled(a, x), f(a, x))
    assert counters["stats"]["unique_graphs"] <= before + 2
    with pytest.raises(RuntimeError), torch.set_grad_enabled(is_training):
        compiled(matrix(21, 20), x)


@pytest.mark.parametrize("is_training", [False, True])
def test_bad_indices_are_named(is_training):
    compiled = spotweld.compile(lambda a, x: (a @ x).sin())
    x = leaf(3, 4).requires_grad_(is_training)

    def csr(pointers, columns):
        return torch.sparse_csr_tensor(pointers, columns, torch.ones(2).double(), (3, 3))

    for at, pointers in enumerate(([1, 1, 1, 2], [0, 9, 9, 2], [0, 2, 1, 2], [0, 1, 1, 1])):
        with pytest.raises(RuntimeError, match=f"row pointer {at} is wrong"):
            compiled(csr(pointers, [0, 1]), x)
    with pytest.raises((RuntimeError, IndexError), match="index 7 is out of range"):
        compiled(csr([0, 1, 1, 2], [0, 7]), x)
    with pytest.raises((RuntimeError, IndexError), match="index -1 is out of range"):
        spotweld.compile(lambda a, x: a * x.sin())(
            torch.sparse_coo_tensor([[-1], [0]], [1.0], (2, 2)), torch.ones(2, 2)
        )


def on_the_pattern(s, u, v):
    return (s * (u @ v.T + u[:, :1]).sigmoid()) @ v


def test_a_product_is_computed_only_on_the_pattern():
    s, args = matrix(500, 400).coalesce(), [leaf(500, 24), leaf(400, 24)]
    compiled = spotweld.compile(on_the_pattern, fullgraph=True)
    compiled(s, *args)
    with torch.profiler.profile() as profile:
        got = derivatives(lambda *args: compiled(s, *args), args, 2)
    assert_close(got, derivatives(lambda *args: on_the_pattern(s.to_dense(), *args), args, 2))
    names = {event.name.partition("[")[0].rpartition(":")[2] for event in profile.events()}
    assert "scatter" in names and not names & {"tiles", "mm"}


def test_a_product_that_is_returned_keeps_its_gradient():
    def f(s, u, v):
        y = u @ v.T
        return y, (s * y.sigmoid()) @ v

    s, u, v = matrix(500, 400).coalesce(), leaf(500, 24), leaf(400, 24)
    results = spotweld.compile(f, fullgraph=True)(s, u, v), f(s.to_dense(), u, v)
    assert_close(*(torch.autograd.grad(z.sum(), y) for y, z in results))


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


def made(values):
    return torch.sparse_coo_tensor(PLACES, values, (3, 3))


def made_without_gradients(a, values, x):
    with torch.no_grad():
        b = made(values)
    return b @ x


def transposed_without_gradients(a, values, x):
    b = made(values) * 2
    with torch.no_grad():
        c = b.coalesce()
    return S.mm(c, x) + S.mm(b, x)


def made_a_leaf(a, values, x):
    b = made(values.detach()).requires_grad_()
    return S.mm(b, x), b


def returned_too(a, values, x):
    b = made(values) * x
    return S.mm(b, x) + b @ x, b


def written_by_a_flag(a, values, x):
    values = values.detach() - 0.5
    b = made(values)
    before = S.softmax(b, 1) @ x
    torch.nn.functional.relu(values, inplace=True)
    return before + b @ x


def written_with_a_history(a, values, x):
    values = values + 1
    b = made(values)
    values.mul_(2)
    return b @ x


def differentiated_inside(a, values, x):
    return torch.autograd.grad((a.detach() @ x).sin().sum(), x, create_graph=True)[0]


PLACES = torch.tensor([[0, 0, 1, 2], [0, 2, 1, 0]])


@pytest.mark.filterwarnings("ignore:Spotweld cannot")
@pytest.mark.parametrize(
    "f",
    [
        lambda a, values, x: (a * 2) @ x,
        lambda a, values, x: (-a).sum() + S.mm(a * 3, x),
        made_without_gradients,
        transposed_without_gradients,
        made_a_leaf,
        returned_too,
        written_by_a_flag,
        written_with_a_history,
        differentiated_inside,
    ],
)
def test_autograd_sees_what_it_does_in_eager(f):
    args = made(torch.rand(4).double()).coalesce().requires_grad_(), leaf(4), leaf(3, 3)
    gradients = []
    for side in spotweld.compile(f), f:
        y, *others = tree_leaves(side(*args))
        found = torch.autograd.grad(y.sin().sum(), [*args, *others], allow_unused=True)
        gradients.append([y, *(None if x is None else x.to_dense() for x in found)])
    assert_close(*gradients)


def test_a_term_that_loses_has_no_gradient_even_if_it_is_infinite():
    a = torch.ones(2, 2).to_sparse_csr().requires_grad_()
    x = torch.tensor([[-torch.inf, 1], [2, -torch.inf]], requires_grad=True)
    y = spotweld.compile(lambda a, x: S.mm(a, x, "amax"), fullgraph=True)(a, x)
    by_a, by_x = torch.autograd.grad(y.sum(), (a, x))
    assert (by_a.values().tolist(), by_x.tolist()) == ([1, 2, 1, 2], [[0, 2], [2, 0]])
