"""Ten programs with the sizes, layouts and dtypes that fast paths tend to leave out.

scoreboard.py --suite awkward
"""

import torch
import torch.nn.functional as F

from workloads import Workload, randn, workload

WORKLOADS: list[Workload] = []
awkward = workload("awkward", into=WORKLOADS)


def image(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


@awkward
def odd_gated_mish():
    return (lambda x, gate: F.mish(x) * gate.sigmoid()), (randn(37, 211, 331), randn(211, 1))


@awkward
def odd_log_softmax():
    return (lambda x, t: (x / t).log_softmax(-1)), (randn(3001, 1237), torch.rand(3001, 1) + 0.5)


@awkward
def narrow_normals():
    return (lambda p, q: F.normalize(p - q, dim=-1)), (randn(700_001, 3), randn(700_001, 3))


@awkward
def narrow_softmax():
    return (lambda x, b: (x + b).softmax(-1)), (randn(300_007, 10), randn(10))


@awkward
def middle_masked_mean():
    def pool(x, mask):
        return (x * mask).sum(1) / mask.sum(1).clamp(min=1)

    return pool, (randn(48, 333, 385), (torch.rand(48, 333, 1) < 0.8).float())


@awkward
def middle_softmax():
    return (lambda x: (x * 0.5).softmax(1)), (randn(6, 21, 193, 193),)


@awkward
def mixed_layout_blend():
    def blend(x, y, weight):
        return torch.lerp(x, y, weight.sigmoid()).relu()

    x, y = randn(8, 96, 57, 57), randn(8, 96, 57, 57, channels_last=True)
    return blend, (x, y, randn(96, 1, 1))


@awkward
def uint8_normalize():
    def normalize(pixels, mean, std):
        return ((pixels.permute(0, 3, 1, 2).float() / 255 - mean) / std).contiguous()

    return normalize, (image(16, 299, 299, 3), torch.rand(3, 1, 1), torch.rand(3, 1, 1) + 0.2)


@awkward
def uint8_composite():
    def over(top, bottom):
        alpha = top[..., 3:].float() / 255
        return (top[..., :3] * alpha + bottom * (1 - alpha)).round().to(torch.uint8)

    return over, (image(1080, 1920, 4), image(1080, 1920, 3))


@awkward
def float64_black_scholes():
    def call_price(spot, strike, years):
        spread = 0.3 * years.sqrt()
        d = ((spot / strike).log() + 0.065 * years) / spread
        above, below = (0.5 * torch.erfc(-z / 2**0.5) for z in (d, d - spread))
        return spot * above - strike * (-0.02 * years).exp() * below

    return call_price, tuple(torch.rand(1_000_003, dtype=torch.float64) + 0.5 for _ in range(3))
