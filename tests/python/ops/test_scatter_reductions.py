import pytest
import torch

from harness.agreement import assert_matches_eager
from harness.gradients import assert_gradients_match, compiled

pytestmark = pytest.mark.own_target


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_every_reduction_with_and_without_the_base(dtype):
    names = ["prod", "amax", "amin"] + ["mean"] * (dtype != torch.bool)

    def f(x, index, source):
        results = [x.scatter_reduce(0, index, source, "sum")]
        results += [x.scatter(0, index, source, reduce="add")]
        for i, name in enumerate(names):
            results += [x.scatter_reduce(0, index, source, name, include_self=i % 2 == 0)]
            if dtype != torch.bool:
                results += [x.index_reduce(0, index[:, 0], source, name, include_self=i % 2 == 1)]
        alone = x[0, 0].scatter_reduce(0, index[0, 0] * 0, source[0, 0], "prod")
        return results, alone, x.scatter_reduce(0, index[:0], source, "amax")

    x, source = (torch.randint(-3, 4, sizes).to(dtype) for sizes in ((9, 5), (12, 5)))
    assert_matches_eager(f, x, torch.randint(9, (12, 5)), source)


def test_the_gradient_of_a_product_is_right_at_zeros():
    def f(x, source):
        index = torch.arange(8) // 2
        return [x.scatter_reduce(0, index, source, "prod", include_self=x0) for x0 in (True, False)]

    def leaves(*lists):
        return (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in lists)

    assert_gradients_match(f, *leaves([2, 0, 3, 4, 0], [0, 5, 6, 7, 2, 3, 4, 0]))
    # Eager has no second derivative where two zeros meet.
    crowded = tuple(leaves([2, 0, 0, 4, 0], [0, 0, 0, 7, 0, 0, 4, 5]))
    assert_gradients_match(f, *crowded, order=1)
    assert torch.autograd.gradgradcheck(compiled(lambda *x: f(*x)[0]), crowded, fast_mode=True)
