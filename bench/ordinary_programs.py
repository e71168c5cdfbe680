"""A hundred ordinary short programs, with awkward shapes. See cliffs.py.

Each row has a function, and makes its arguments from a scale `n`.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import rand, randint, randn


def leaf(*sizes):
    return randn(*sizes, requires_grad=True)


def last(*sizes):
    return randn(*sizes).contiguous(memory_format=torch.channels_last)


def flags(*sizes):
    return rand(*sizes) < 0.3


def distinct(count, below):
    return torch.randperm(below)[:count]


def changing():
    return itertools.count(0.5, 1e-6)


def assign(x, where, values):
    x[where] = values
    return x


def append_to_cache(cache, positions, keys, query):
    cache.index_copy_(2, positions, keys.cos())
    return (cache[:, :, :301] * query).sum(-1)


def layer_of_cache(caches, positions, keys):
    caches[1].index_copy_(1, positions, keys * 2)
    caches[2][:, 7] = keys[:, 0]
    return caches[1][:, :9] + caches[2][:, :9]


def ring_buffer(ring, x):
    ring[:-1] = ring[1:].clone()
    ring[-1] = x
    return ring.mean(0)


def swap_rows(x):
    kept = x[3].clone()
    x[3] = x[11]
    x[11] = kept
    return x[:16] * 2


def boundary_conditions(u):
    u[0], u[-1] = u[1], u[-2]
    u[:, 0], u[:, -1] = 0, 0
    return u[:3].sum()


def heat_step(u):
    inner = u[1:-1, 1:-1]
    v = u.clone()
    v[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner)
    return v


def boxes_to_corners(b):
    out = torch.empty_like(b)
    for i in range(2):
        out[:, i], out[:, i + 2] = b[:, i] - b[:, i + 2] / 2, b[:, i] + b[:, i + 2] / 2
    return out


def rotation_matrices(angle):
    r = angle.new_zeros(len(angle), 3, 3)
    r[:, 0, 0] = r[:, 1, 1] = angle.cos()
    r[:, 1, 0], r[:, 0, 1], r[:, 2, 2] = angle.sin(), -angle.sin(), 1
    return r


def column_recurrence(x):
    y = x.clone()
    for i in range(1, x.shape[1]):
        y[:, i] += 0.5 * y[:, i - 1]
    return y


def padded_batch(rows):
    out = rows.new_full((len(rows), 37, rows.shape[-1]), -1.0)
    for i in range(len(rows)):
        out[i, : 3 + i] = rows[i, : 3 + i]
    return out


def flat_stride(x):
    y = x + 1
    y.view(-1)[::7] = 0
    return y


def top_p(logits):
    ordered, order = logits.sort(descending=True)
    dropped = ordered.softmax(-1).cumsum(-1) > 0.9
    return logits.masked_fill(dropped.scatter(1, order, dropped), -torch.inf)


def smoothed_targets(logits, labels):
    targets = torch.full_like(logits, 0.1 / logits.shape[1]).scatter_(1, labels[:, None], 0.9)
    return -(targets * logits.log_softmax(1)).sum(1).mean()


def segment_mean(x, groups):
    sums = x.new_zeros(1013, x.shape[1]).index_add_(0, groups, x)
    counts = x.new_zeros(1013).index_add_(0, groups, torch.ones_like(x[:, 0]))
    return sums / counts.clamp(min=1)[:, None]


def sparse_step(table, momentum, rows, gradient):
    momentum[rows] = momentum[rows] * 0.9 + gradient
    table[rows] -= 0.1 * momentum[rows]


def stacked_norms(x):
    for _ in range(12):
        x = F.layer_norm(x - x.mean(0), x.shape[1:]).relu()
    return x


def sinkhorn(x):
    for _ in range(10):
        x = x - x.logsumexp(-1, True)
        x = x - x.logsumexp(-2, True)
    return x


def quaternion_product(p, q):
    (a, b, c, d), (e, f, g, h) = p.unbind(-1), q.unbind(-1)
    parts = a * e - b * f - c * g - d * h, a * f + b * e + c * h - d * g
    parts += a * g - b * h + c * e + d * f, a * h + b * g - c * f + d * e
    return torch.stack(parts, -1)


def mandelbrot(x, y):
    a, b, steps = x, y, torch.zeros_like(x, dtype=torch.int32)
    for _ in range(12):
        a, b = (a * a - b * b + x).clamp(-9, 9), (2 * a * b + y).clamp(-9, 9)
        steps += a * a + b * b < 4
    return steps


def adam(p, g, m, v, rate):
    m.lerp_(g, 0.1)
    v.mul_(0.999).addcmul_(g, g, value=0.001)
    p.sub_(m / (v.sqrt() + 1e-8) * rate)


def focal_loss(x, y):
    loss = F.binary_cross_entropy_with_logits(x, y, reduction="none")
    return ((1 - (-loss).exp()) ** 2 * loss).mean()


def channel_norm(x):
    return F.layer_norm(x.permute(0, 2, 3, 1), x.shape[1:2]).permute(0, 3, 1, 2).contiguous()


def windows(x):
    x = x.roll((-3, -3), (1, 2)).unflatten(1, (-1, 7)).unflatten(3, (-1, 7))
    return x.transpose(2, 3).reshape(-1, 49, x.shape[-1]) + 1


ROWS = {
    # Writes to a part of a tensor.
    "put_rows": (
        lambda x, i, v: assign(x, i, v * 2)[:3] + 1,
        lambda n: (randn(50_021 * n, 67), distinct(1301, 50_021), randn(1301, 67)),
    ),
    "put_points": (
        lambda x, i, j, v: assign(x, (i, j), v + 1),
        lambda n: (
            randn(2003 * n, 1009),
            randint(2003, (40_009,)),
            torch.arange(40_009) % 1009,
            torch.ones(40_009),
        ),
    ),
    "put_columns": (
        lambda x, i, v: assign(x, (..., i), v.exp()),
        lambda n: (randn(3001 * n, 517), distinct(13, 517), randn(3001 * n, 13)),
    ),
    "put_bfloat16_rows": (
        lambda x, i, v: assign(x, i, v * 2),
        lambda n: (
            randn(70_001 * n, 65).bfloat16(),
            distinct(3001, 70_001),
            randn(3001, 65).bfloat16(),
        ),
    ),
    "put_flags": (
        lambda x, i: assign(x, i * 3, True),
        lambda n: (flags(9_000_011 * n), randint(3_000_000, (50_021,))),
    ),
    "put_under_a_mask": (lambda x: assign(x, x < -1, 0.0), lambda n: (randn(1021 * n, 331),)),
    "put_values_under_a_mask": (
        lambda x, m: assign(x.clone(), m, x[m] * 2),
        lambda n: (randn(521 * n, 331), flags(521 * n, 331)),
    ),
    "scatter_a_number": (
        lambda x, i: x.scatter_(1, i + 1, -1.0),
        lambda n: (randn(4099 * n, 1031), randint(1000, (4099 * n, 5))),
    ),
    "scatter_down_columns": (
        lambda x, i, v: x.scatter_(0, i, v.abs()),
        lambda n: (
            randn(3001 * n, 1031),
            torch.arange(47)[:, None].expand(47, 1031) * 9,
            randn(47, 1031),
        ),
    ),
    "scatter_image_tokens": (
        lambda x, m, v: x.masked_scatter(m[..., None], v * 2),
        lambda n: (randn(3 * n, 577, 333), flags(3 * n, 577), randn(3 * n * 577, 333)),
    ),
    "scatter_by_a_full_mask": (
        lambda x, m, v: x.masked_scatter_(m, v + 1),
        lambda n: (randn(301 * n, 333), flags(301 * n, 333), randn(301 * n * 333)),
    ),
    "fill_rows": (
        lambda x, i: x.index_fill_(0, i - 1, 0.0),
        lambda n: (randn(30_011 * n, 129), randint(30_011, (2003,))),
    ),
    "add_bfloat16_rows": (
        lambda x, i, v: x.index_add_(0, i, v * 2),
        lambda n: (randn(9001 * n, 99).bfloat16(), distinct(401, 9001), randn(401, 99).bfloat16()),
    ),
    "append_to_cache": (
        append_to_cache,
        lambda n: (
            randn(2, 9, 4099 * n, 64),
            torch.tensor([300]),
            randn(2, 9, 1, 64),
            randn(2, 9, 1, 64),
        ),
    ),
    "layer_of_cache": (
        layer_of_cache,
        lambda n: (randn(4, 97, 211 * n, 96), torch.tensor([3, 5]), randn(97, 2, 96)),
    ),
    "ring_buffer": (ring_buffer, lambda n: (randn(61, 4099 * n), randn(4099 * n))),
    "swap_rows": (swap_rows, lambda n: (randn(101 * n, 30_011),)),
    "boundary_conditions": (boundary_conditions, lambda n: (randn(3001 * n, 3001),)),
    "heat_step": (heat_step, lambda n: (randn(517 * n, 517),)),
    "boxes_to_corners": (boxes_to_corners, lambda n: (randn(50_021 * n, 4),)),
    "rotation_matrices": (rotation_matrices, lambda n: (randn(30_011 * n),)),
    "column_recurrence": (column_recurrence, lambda n: (randn(4099 * n, 37),)),
    "padded_batch": (padded_batch, lambda n: (randn(29, 37, 257 * n),)),
    "flat_stride": (flat_stride, lambda n: (randn(1021 * n, 517),)),
    "add_to_the_diagonal": (
        lambda x, d: x.diagonal().add_(d.exp()),
        lambda n: (randn(4099, 4099 + n), randn(4099)),
    ),
    "sparse_step": (
        sparse_step,
        lambda n: (
            randn(40_009 * n, 50),
            randn(40_009 * n, 50),
            distinct(997, 40_009),
            randn(997, 50),
        ),
    ),
    "mask_one_logit_in_training": (
        lambda x, w: assign(x @ w, (..., 0), -9.0).logsumexp(1),
        lambda n: (leaf(307 * n, 9), leaf(9, 3001)),
    ),
    "put_rows_in_training": (
        lambda x, i, v: assign(x * 2, i, v.sin()),
        lambda n: (leaf(5003 * n, 67), distinct(301, 5003), leaf(301, 67)),
    ),
    # Lookups and sums by index.
    "top_p": (top_p, lambda n: (randn(3 * n, 32_003),)),
    "smoothed_targets": (
        smoothed_targets,
        lambda n: (leaf(257 * n, 1001), randint(1001, (257 * n,))),
    ),
    "segment_mean": (segment_mean, lambda n: (randn(50_021 * n, 7), randint(1013, (50_021 * n,)))),
    "histogram": (
        lambda x: x.new_zeros(37).scatter_add_(0, (x * 37).long(), torch.ones_like(x)),
        lambda n: (rand(300_007 * n) * 0.99,),
    ),
    "edge_differences": (
        lambda x, a, b: (x[a] - x[b]).norm(dim=1),
        lambda n: (leaf(10_007, 3), randint(10_007, (60_013 * n,)), randint(10_007, (60_013 * n,))),
    ),
    "pick_columns": (
        lambda x, i: x[:, i] * 2,
        lambda n: (randn(1021 * n, 1031), randint(1031, (301,))),
    ),
    "pick_few_rows_in_training": (
        lambda x, i: x[i].tanh(),
        lambda n: (leaf(20_011 * n, 33), randint(20_011, (17,))),
    ),
    "palette": (
        lambda table, image: table[image.long()] / 255,
        lambda n: (rand(256, 3), randint(256, (331 * n, 517), dtype=torch.uint8)),
    ),
    "bag_of_words": (
        lambda table, ids: F.embedding(ids, table).mean(1),
        lambda n: (leaf(5003, 50), randint(5003, (257 * n, 23))),
    ),
    "chosen_log_probability": (
        lambda x, i: x.log_softmax(-1).gather(-1, i),
        lambda n: (randn(19 * n, 50_257), randint(50_257, (19 * n, 1))),
    ),
    "one_hot_dice": (
        lambda x, y: (x.softmax(1) * F.one_hot(y, 5).movedim(-1, 1)).sum((0, 2, 3)),
        lambda n: (randn(3 * n, 5, 101, 103), randint(5, (3 * n, 101, 103))),
    ),
    "repeat_heads": (
        lambda k: k.repeat_interleave(3, 1) * 0.125,
        lambda n: (randn(2 * n, 3, 331, 80),),
    ),
    # Reductions.
    "stacked_norms": (stacked_norms, lambda n: (randn(4, 4099 * n),)),
    "sinkhorn_4_by_4": (sinkhorn, lambda n: (randn(1009 * n, 4, 4),)),
    "sinkhorn_in_training": (sinkhorn, lambda n: (leaf(3 * n, 37, 41),)),
    "sum_of_pairs": (lambda x: (x * x).sum(1), lambda n: (randn(300_007 * n, 2),)),
    "sum_of_three_rows": (lambda x: x.abs().sum(0), lambda n: (randn(3, 200_003 * n),)),
    "sum_down_three_columns": (lambda x: x.abs().sum(0), lambda n: (randn(200_003 * n, 3),)),
    "sum_over_outer_and_inner": (
        lambda x: (x + 1).sum((0, 2)),
        lambda n: (randn(1009 * n, 97, 7),),
    ),
    "argmax_of_short_rows": (
        lambda x, y: (x.argmax(1) == y).float().mean(),
        lambda n: (randn(50_021 * n, 10), randint(10, (50_021 * n,))),
    ),
    "argmax_of_channels": (lambda x: (x * 2).argmax(1), lambda n: (randn(2 * n, 21, 129, 131),)),
    "range_of_everything": (
        lambda x: (x - x.min()) / (x.max() - x.min()),
        lambda n: (randn(701 * n, 709),),
    ),
    "any_nan": (lambda x: x.isnan().any() | x.isinf().any(), lambda n: (randn(500_009 * n),)),
    "count_flags": (lambda m: (m & ~m.roll(1, 1)).sum(1), lambda n: (flags(1021 * n, 1031),)),
    "product_of_rows": (lambda x: (1 + x / 99).prod(1), lambda n: (randn(10_007 * n, 37),)),
    "standardize_columns": (
        lambda x: (x - x.mean(0)) / x.std(0),
        lambda n: (randn(30_011 * n, 13).double(),),
    ),
    "long_cumsum": (lambda x: (x * 2).cumsum(1).tanh(), lambda n: (randn(67 * n, 4099),)),
    "short_cumsum": (
        lambda m: (m.long().cumsum(1) - 1).clamp(min=0),
        lambda n: (flags(7 * n, 577),),
    ),
    "pairwise_distances": (
        lambda x: (x[:, None] - x).square().sum(-1).add(1e-6).sqrt(),
        lambda n: (leaf(int(301 * n**0.5), 3),),
    ),
    "product_by_broadcasting": (
        lambda a, b: (a[:, :, None] * b).sum(1),
        lambda n: (randn(97 * n, 101), randn(101, 103)),
    ),
    "moving_average": (
        lambda x: x.unfold(1, 25, 1).mean(-1) + 1,
        lambda n: (randn(7 * n, 10_007),),
    ),
    "softmax_of_two": (lambda x: (x * 2).softmax(1), lambda n: (randn(100_003 * n, 2),)),
    "softmax_down_columns": (lambda x: (x * 2).softmax(0), lambda n: (randn(1021 * n, 331),)),
    "softmax_of_one_long_row": (
        lambda x: (x / 0.7).softmax(-1),
        lambda n: (randn(1, 250_007 * n),),
    ),
    "channel_norm": (channel_norm, lambda n: (randn(2 * n, 96, 57, 57),)),
    "instance_norm_in_training": (
        lambda x: F.instance_norm(x).relu(),
        lambda n: (leaf(3 * n, 17, 61, 67),),
    ),
    "batch_norm_of_features": (
        lambda x: F.batch_norm(x, None, None, training=True).relu(),
        lambda n: (leaf(10_007 * n, 19),),
    ),
    "group_norm_channels_last": (
        lambda x: F.silu(F.group_norm(x, 5)),
        lambda n: (last(3 * n, 35, 53, 59),),
    ),
    "cosine_in_training": (
        lambda a, b: F.cosine_similarity(a, b).mean(),
        lambda n: (leaf(2003 * n, 97), leaf(2003 * n, 97)),
    ),
    "segmentation_loss": (
        lambda x, y: F.cross_entropy(x * 2, y),
        lambda n: (leaf(2 * n, 19, 97, 101), randint(19, (2 * n, 97, 101))),
    ),
    "focal_loss": (focal_loss, lambda n: (leaf(10_007 * n, 19), rand(10_007 * n, 19))),
    # Movement.
    "windows": (windows, lambda n: (randn(2 * n, 56, 56, 51),)),
    "image_to_planes": (
        lambda x: x.permute(2, 0, 1).float().div(255).contiguous(),
        lambda n: (randint(256, (481 * n, 641, 3), dtype=torch.uint8),),
    ),
    "planes_to_image": (
        lambda x: (x * 255).byte().permute(1, 2, 0).contiguous(),
        lambda n: (rand(3, 481 * n, 641),),
    ),
    "reverse_five_dimensions": (
        lambda x: x.permute(4, 3, 2, 1, 0).contiguous() + 1,
        lambda n: (randn(7 * n, 11, 13, 17, 19),),
    ),
    "flip_channels": (lambda x: x.flip(-1) * 2, lambda n: (randn(331 * n, 517, 3),)),
    "many_small_pieces": (
        lambda x: torch.cat([row * i for i, row in enumerate(x)]),
        lambda n: (randn(97, 1009 * n),),
    ),
    "stack_of_columns": (
        lambda x: torch.stack([x**i for i in range(1, 10)], -1),
        lambda n: (rand(30_011 * n),),
    ),
    "interleave": (
        lambda a, b: torch.stack([a, -b], -1).flatten(1),
        lambda n: (randn(331 * n, 517), randn(331 * n, 517)),
    ),
    "reflect_and_scale": (
        lambda x: F.pad(x, (3, 3, 3, 3), "reflect") * 2,
        lambda n: (leaf(2 * n, 7, 101, 103),),
    ),
    "circular_padding": (
        lambda x: F.pad(x, (1, 2, 1, 2), "circular") + 1,
        lambda n: (randn(3 * n, 11, 101, 103),),
    ),
    "tile_a_small_block": (
        lambda x, y: x.repeat(len(y) // 3, 103) + y,
        lambda n: (randn(3, 5), randn(999 * n, 515)),
    ),
    "lower_triangle": (lambda x: (x + x.mT).tril(-1), lambda n: (randn(5 * n, 257, 257),)),
    "pixel_shuffle": (lambda x: F.pixel_shuffle(x.relu(), 3), lambda n: (randn(n, 27, 131, 137),)),
    "upsample_in_training": (
        lambda x: F.interpolate(x * 2, scale_factor=2.0, mode="bilinear"),
        lambda n: (leaf(n, 19, 61, 67),),
    ),
    "nearest_upsample": (
        lambda x: F.interpolate(x, size=(131, 137)).relu(),
        lambda n: (last(n, 35, 61, 67),),
    ),
    "max_pool_in_training": (
        lambda x: F.max_pool2d(x.relu(), 3, 2, 1),
        lambda n: (leaf(2 * n, 19, 101, 103),),
    ),
    "wide_max_pool": (lambda x: F.max_pool2d(x * 2, 13, 1, 6), lambda n: (last(n, 67, 19, 19),)),
    "adaptive_pool": (
        lambda x: F.adaptive_avg_pool2d(x.relu(), (7, 5)),
        lambda n: (randn(3 * n, 37, 53, 59),),
    ),
    "slices_in_training": (
        lambda x: sum(x[:, i] * x[:, i + 1] for i in range(22)),
        lambda n: (leaf(4099 * n, 23),),
    ),
    # Arithmetic.
    "quaternion_product": (
        quaternion_product,
        lambda n: (randn(30_011 * n, 4), randn(30_011 * n, 4)),
    ),
    "cross_products": (
        lambda a, b: F.normalize(torch.linalg.cross(a, b)),
        lambda n: (randn(50_021 * n, 3), randn(50_021 * n, 3)),
    ),
    "mandelbrot": (
        mandelbrot,
        lambda n: (rand(131 * n, 1) - 1 + torch.zeros(137), rand(131 * n, 137)),
    ),
    "hash_of_integers": (
        lambda x: (x * 2_654_435_761 ^ x >> 13) % 1_000_003,
        lambda n: (randint(1 << 30, (300_007 * n,)),),
    ),
    "unravel": (lambda i: (i // 517 % 331, i % 517), lambda n: (randint(1 << 24, (300_007 * n,)),)),
    "unpack_nibbles": (
        lambda x, s: torch.stack([x & 15, x >> 4], -1).flatten(1).half() * s,
        lambda n: (randint(256, (517 * n, 515), dtype=torch.uint8), rand(517 * n, 1).half()),
    ),
    "gamma_curve": (
        lambda x: torch.where(x < 0.04, x / 12.92, ((x + 0.055) / 1.055) ** 2.4),
        lambda n: (rand(331 * n, 517, 3),),
    ),
    "fourier_features": (
        lambda x, f: torch.cat([(x[..., None] * f).sin(), (x[..., None] * f).cos()], -1),
        lambda n: (randn(5003 * n, 3), 2.0 ** torch.arange(11)),
    ),
    "sine_of_a_large_phase": (
        lambda t: (t * 2764.6).sin() * 0.5,
        lambda n: (torch.arange(300_007.0 * n),),
    ),
    "adam_with_a_schedule": (adam, lambda n: (*(rand(100_003 * n) for _ in range(4)), changing())),
    "clamp_to_a_new_bound": (
        lambda x, bound: (x * 2).clamp(-bound, bound),
        lambda n: (randn(200_003 * n), changing()),
    ),
    "noise_at_a_new_level": (
        lambda x, level: x + level * torch.randn_like(x),
        lambda n: (randn(3 * n, 101, 331), changing()),
    ),
}

CASES = {name: lambda n, row=row: (row[0], row[1](n)) for name, row in ROWS.items()}
