import concurrent.futures

import pytest
import torch
import torch.nn.functional as F
from torch import randn

from harness.agreement import counting


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: F.gelu(x * 3), (1_000_003,)),
        (lambda x: (x * x).sum(), (3_000_001,)),
        (lambda x: torch.var_mean(x.relu(), 0), (20_011, 67)),
        (lambda x: x.exp().sum(1), (3, 500_009)),
        (lambda x: F.layer_norm(x, x.shape[1:]).softmax(1), (1031, 777)),
        (lambda x: F.batch_norm(x, None, None, training=True), (17, 5, 101, 103)),
        (lambda x: (x + x.t()).argmax(0), (1025, 1025)),
    ],
)
def test_the_same_bits_on_any_number_of_threads(function, shape):
    compiled = torch.compile(function, backend="spotweld", options={"strict": True})
    x = randn(shape)
    results = []
    for threads in (1, 2, 7):
        torch.set_num_threads(threads)
        with counting() as grown:
            results.append(compiled(x))
        assert grown["launched"] > 0
    torch.testing.assert_close(results[0], function(x), rtol=1e-4, atol=1e-5)
    for result in results[1:]:
        torch.testing.assert_close(result, results[0], rtol=0, atol=0)


def test_python_threads_share_one_function_with_different_shapes():
    def f(x):
        return (x * 2).softmax(1)

    compiled = torch.compile(f, backend="spotweld", dynamic=True)
    inputs = [randn(200 + rows, 300) for rows in range(4)]
    compiled(inputs[0])
    with counting() as grown, concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(compiled, inputs * 10))
    torch.testing.assert_close(results, [f(x) for x in inputs] * 10)
    assert grown["launched"] == 40
