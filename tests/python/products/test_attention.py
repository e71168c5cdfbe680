import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness.contractions import (
    Compiled,
    assert_generated,
    assert_gradients_generated,
    assert_same_bits_on_any_threads,
    each,
    each_float,
    each_way,
    tensors,
)

pytestmark = pytest.mark.own_target


def attend(**settings):
    return lambda *operands: F.scaled_dot_product_attention(*operands, **settings)


def heads(queries=37, keys=45, depth=24, width=24, shared=4, dtype=torch.float32):
    shapes = (2, 4, queries, depth), (2, shared, keys, depth), (2, shared, keys, width)
    return tensors(*shapes, dtype=dtype)


def assert_attends(function, *operands, **rest):
    compiled = assert_generated(function, *operands, roundings=4, **rest)
    assert compiled.tiled == ["attention"], str(compiled)
    return compiled


@each_float
@pytest.mark.parametrize("is_causal", [False, True])
def test_each_dtype(is_causal, dtype):
    assert_attends(attend(is_causal=is_causal), *heads(dtype=dtype))


@pytest.mark.parametrize("way", ["dynamo", "exported"])
def test_the_other_ways_in(way):
    assert_attends(attend(scale=0.3), *heads(), torch.randn(37, 45), way=way)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "sizes", [(1, 301, 64, 64), (3, 70, 17, 17), (70, 5, 16, 33), (130, 1100, 8, 8)], ids=str
)
def test_odd_sizes(sizes, is_causal):
    assert_attends(attend(is_causal=is_causal), *heads(*sizes))


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (37, 1, 24, 24), (2, 3, 4, 1)], ids=str)
def test_tiny_sizes(sizes):
    assert_generated(attend(), *heads(*sizes), roundings=4)


@pytest.mark.parametrize("batch", [(), (3,), (2, 1, 3)], ids=str)
def test_other_ranks(batch):
    assert_attends(attend(), *tensors((*batch, 37, 24), (*batch, 45, 24), (*batch, 45, 24)))


@pytest.mark.parametrize("queries", [1, 37])
@pytest.mark.parametrize("shared", [1, 2])
def test_grouped_heads(shared, queries):
    mask = torch.rand(2, 4, queries, 45) < 0.7
    assert_attends(attend(enable_gqa=True), *heads(queries, shared=shared), mask)


def test_heads_that_are_views_of_one_projection():
    def function(x):
        q, k, v = x.view(2, 37, 3, 4, 24).permute(2, 0, 3, 1, 4).unbind()
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y, y.transpose(1, 2).reshape(2, 37, 96)

    assert_attends(function, torch.randn(2, 37, 288))


@pytest.mark.parametrize("kind", ["bool", "float"])
@pytest.mark.parametrize("shape", [(37, 45), (2, 1, 1, 45), (1, 4, 37, 45), (2, 1, 37, 1)], ids=str)
def test_masks(shape, kind):
    mask = torch.rand(shape) < 0.6
    mask = mask if kind == "bool" else torch.randn(shape).masked_fill(~mask, -math.inf)
    assert_attends(attend(), *heads(), mask)


@each_float
def test_a_fully_masked_row_gives_zeros_and_late_keys_are_found(dtype):
    mask = torch.ones(37, 700, dtype=torch.bool)
    mask[0] = mask[36] = mask[5, :-1] = mask[6, 1:] = False
    operands = *heads(keys=700, dtype=dtype), mask
    assert not assert_attends(attend(), *operands)(*operands)[:, :, [0, 36]].any()


def test_a_row_that_is_masked_by_the_least_float_gives_the_mean():
    mask = torch.zeros(37, 45)
    mask[3] = mask[4, 7:] = torch.finfo(mask.dtype).min
    assert_attends(attend(), *heads(), mask)


def test_large_scores_that_keep_rising_do_not_overflow():
    q, k, v = heads(keys=700)
    assert_attends(attend(scale=1.0), q.abs() * 4, k + torch.linspace(-9, 9, 700)[:, None], v)


def test_nan_reaches_only_its_own_query_head_or_feature():
    q, k, v = heads()
    q[0, 0, 36, 0] = k[0, 1, 44, 23] = v[1, 3, 0, 5] = math.nan
    v[1, 0, 44, 23] = math.inf
    assert_attends(attend(), q, k, v)


def causal(scores):
    hidden = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
    return scores.masked_fill(hidden, -math.inf)


WRITTEN_OUT = {
    "plain": lambda q, k, v, m: (q @ k.mT).softmax(-1) @ v,
    "scale and bias": lambda q, k, v, m: (q @ k.mT / 5 + m).softmax(-1) @ v,
    "masked": lambda q, k, v, m: (q * 0.2 @ k.mT).masked_fill(m > 1, -1e9).softmax(-1) @ v,
    "causal": lambda q, k, v, m: causal(q @ k.mT / 5).softmax(-1) @ v,
    "capped": lambda q, k, v, m: ((q @ k.mT / 30).tanh() * 6).softmax(-1) @ v,
    "idle dropout": lambda q, k, v, m: F.dropout((q @ k.mT / 5).softmax(-1), 0.1, False) @ v,
    "einsum": lambda q, k, v, m: torch.einsum(
        "bhqk,bhkd->bqhd", torch.einsum("bhqd,bhkd->bhqk", q, k).softmax(-1), v
    ),
    "heads apart for the softmax": lambda q, k, v, m: torch.bmm(
        (q.flatten(0, 1).bmm(k.flatten(0, 1).mT).unflatten(0, (2, 4)) + m)
        .softmax(-1)
        .flatten(0, 1),
        v.flatten(0, 1),
    ),
    "baddbmm": lambda q, k, v, m: torch.bmm(
        torch.baddbmm(m, q.flatten(0, 1), k.flatten(0, 1).mT, alpha=0.2).softmax(-1),
        v.flatten(0, 1),
    ),
}


def assert_stores_no_scores(compiled):
    scores = 2 * 4 * 200 * 210 * 2  # In bytes, at the narrowest.
    assert all(x.bytes < scores for x in compiled.explanation.kernels), str(compiled)


@each(WRITTEN_OUT | {"the op": attend()})
def test_no_score_is_stored(case):
    assert_stores_no_scores(assert_attends(case, *heads(200, 210, 12, 12), torch.randn(200, 210)))


@each_way
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_no_score_is_stored_around_a_softmax_in_float32(dtype, way):
    def function(q, k, v):
        return F.softmax(q @ k.transpose(2, 3) * 0.25, -1, dtype=torch.float32).to(q.dtype) @ v

    operands = heads(200, 210, 12, 12, dtype=dtype)
    assert_stores_no_scores(assert_attends(function, *operands, way=way))


def test_a_written_out_row_that_is_fully_masked_gives_nan_as_in_eager():
    mask = torch.zeros(37, 45)
    mask[3] = -math.inf
    assert_attends(WRITTEN_OUT["scale and bias"], *heads(), mask)


def test_weights_that_are_returned_too_are_right():
    def function(q, k, v):
        weights = (q @ k.mT / 5).softmax(-1)
        return weights @ v, weights

    assert_generated(function, *heads(), roundings=4)


def test_a_softmax_over_the_queries_is_not_taken_for_attention():
    assert_generated(lambda q, k, v: (q @ k.mT / 5).softmax(-2) @ v, *heads(45), roundings=4)


def test_gradients_of_attention_that_is_written_out():
    assert_gradients_generated(WRITTEN_OUT["scale and bias"], *heads(), torch.randn(37, 45))


@pytest.mark.parametrize("sizes", [(197, 211, 32, 32), (1, 9001, 64, 64)], ids=str)
def test_the_same_bits_on_any_number_of_threads(sizes):
    assert_same_bits_on_any_threads(attend(), *heads(*sizes))


@pytest.mark.parametrize("keys", [128, 65_536])
def test_the_error_is_at_most_twice_eagers(keys):
    q, k, v = tensors((1, 1, 32, 16), (1, 1, keys, 16), (1, 1, keys, 16))
    operands = q, k, v + 1
    got = Compiled("traced", attend(), operands)(*operands)
    exact = attend()(*(x.double() for x in operands))
    assert (got - exact).norm() <= 2 * (attend()(*operands) - exact).norm()


class Calling(nn.Module):
    """Gives a layer its mask by name, and drops a result that is None."""

    def __init__(self, layer, copies, mask_name=None, **settings):
        super().__init__()
        self.layer, self.copies, self.mask_name, self.settings = layer, copies, mask_name, settings
        for parameter in layer.parameters():
            if parameter.dim() == 1:  # They start as zeros or ones.
                nn.init.normal_(parameter)
        self.eval()

    def forward(self, x, *mask):
        masks = {self.mask_name: mask[0]} if mask else {}
        results = self.layer(*[x] * self.copies, **masks, **self.settings)
        return tuple(y for y in results if y is not None) if isinstance(results, tuple) else results


def mask_for(name):
    if name is None:
        return ()
    if "padding" in name:
        return (torch.arange(37) >= torch.tensor([[37], [20]]),)
    return (torch.ones(37, 37, dtype=torch.bool).triu(1),)


def each_mask_and_way(*masks):
    """`make test` takes each mask and each way in once."""
    ways = "dynamo", "traced", "exported"
    pairs = [
        pytest.param(mask, way, marks=[pytest.mark.long] * (i != j))
        for i, mask in enumerate(masks)
        for j, way in enumerate(ways)
    ]
    return pytest.mark.parametrize(("mask", "way"), pairs)


@each_mask_and_way(None, "key_padding_mask", "attn_mask")
def test_multihead_attention(mask, way):
    model = Calling(nn.MultiheadAttention(64, 4, batch_first=True), 3, mask, need_weights=False)
    compiled = assert_generated(model, *tensors((2, 37, 64)), *mask_for(mask), way=way, roundings=4)
    assert compiled.tiled.count("attention") == 1, str(compiled)


@pytest.mark.parametrize("averages", [False, True])
def test_multihead_attention_with_its_weights(averages):
    layer = nn.MultiheadAttention(64, 4, batch_first=True)
    model = Calling(layer, 3, average_attn_weights=averages)
    assert_generated(model, *tensors((2, 37, 64)), roundings=4)


@each_mask_and_way("src_key_padding_mask", "src_mask", None)
def test_an_encoder_layer(mask, way):
    settings = {"norm_first": True, "activation": "gelu"} if mask == "src_mask" else {}
    model = Calling(nn.TransformerEncoderLayer(64, 4, 80, batch_first=True, **settings), 1, mask)
    compiled = assert_generated(model, *tensors((2, 37, 64)), *mask_for(mask), way=way, roundings=4)
    assert compiled.tiled.count("attention") == 1, str(compiled)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_scripted_encoder_takes_the_fast_path(dtype):
    layer = nn.TransformerEncoderLayer(64, 4, 80, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).eval().to(dtype)
    operands = tensors((2, 37, 64), dtype=dtype)
    compiled = assert_generated(model, *operands, way="scripted", roundings=4)
    assert compiled.tiled.count("attention") == 2, str(compiled)
