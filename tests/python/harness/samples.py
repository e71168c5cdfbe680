"""Arguments for every op of the table, and the ways in which PyTorch lets each be called.

A new op needs a line in `_samples`. Its arguments are in the order of its ATen schema.
"""

import collections
import contextlib
import functools
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from spotweld import _core


class Named(dict):
    """Keyword arguments. They go last in a sample."""


class Case(NamedTuple):
    label: str
    op: Callable
    args: tuple
    kwargs: dict
    writes: bool  # To its first argument.
    entry: str | None  # The table's name for an ATen overload; None for a function or a method.


def _samples(dtype):
    generator = torch.Generator().manual_seed(0)

    def fixed(*sizes, low=-2.0, high=2.0):
        return torch.empty(sizes, dtype=dtype).uniform_(low, high, generator=generator)

    def real(*sizes, **bounds):
        return fixed(*sizes, **bounds).requires_grad_()

    def turned(**bounds):
        return fixed(3, 2, **bounds).t().requires_grad_()

    def whole(*sizes, high=5):
        return torch.randint(high, sizes, generator=generator)

    x, row, positive = turned(), real(3), turned(low=0.5)
    unit, mask = turned(low=0.1, high=0.9), torch.tensor([[True, False, True], [False, True, True]])
    box, line, image, volume = real(2, 1, 3), real(2, 2, 4), real(1, 2, 3, 4), real(1, 1, 2, 3, 3)
    channels, statistics = (real(2), real(2)), (fixed(2), fixed(2, low=0.5))
    classes, rows = whole(2, high=3), torch.tensor([1, 0, 1])
    no_generator = Named(generator=None)

    # Elementwise
    yield (
        "abs absolute asinh arcsinh atan arctan ceil cos cosh erf erfc exp exp2 expm1 fix floor"
        " frac lgamma neg negative round sgn sign signbit sin sinc sinh square tanh trunc"
        " nan_to_num isinf isnan isneginf isposinf celu elu gelu hardshrink hardtanh leaky_relu"
        " log_sigmoid mish relu selu sigmoid silu softplus softshrink",
        (x,),
    )
    yield "deg2rad rad2deg angle", (x,)
    yield "hardsigmoid hardswish relu6", (turned(low=-7, high=7),)
    yield "log log10 log1p log2 reciprocal rsqrt sqrt special_entr", (positive,)
    yield "acos arccos asin arcsin atanh arctanh logit tan", (unit,)
    yield "acosh arccosh", (turned(low=1.2),)
    yield "digamma", (positive,)
    yield "polygamma", (2, positive), (positive, 2)
    yield "erfinv special_ndtri", (unit,)
    yield "special_erfcx special_log_ndtr frexp i0 special_i0e special_i1 special_i1e", (x,)
    yield "special_modified_bessel_i0 special_modified_bessel_i1", (x,)
    yield "ldexp nextafter", (x, row)
    yield "ldexp", (x, whole(3))
    yield "mvlgamma", (turned(low=1.2), 3)
    yield "round", (x, Named(decimals=1))
    yield "logit", (unit, 0.3)
    yield "gelu", (x, Named(approximate="tanh"))
    yield "elu", (x, 0.5, 2, 1.5)
    yield "threshold softplus", (x, 0.5, 0.25)
    yield "glu", (x, 0)
    yield "_prelu_kernel", (x, row)
    arithmetic = "add sub rsub mul div true_divide floor_divide fmod remainder copysign xlogy pow"
    comparisons = "eq ne lt le gt ge clamp_min clamp_max maximum minimum"
    yield f"{arithmetic} {comparisons}", (positive, real(3, low=0.5)), (positive, 1.25)
    yield "atan2 hypot logaddexp logaddexp2 fmax fmin max min dist", (x, row)
    yield "special_xlog1py", (x, positive), (x, 1.5), (1.5, positive)
    yield "linalg_cross", (x, real(1, 3))
    yield "heaviside", (whole(2, 3) - 2, whole(3))
    yield "logical_and logical_or logical_xor", (fixed(2, 3), whole(3))
    yield "logical_not", (fixed(3),)
    yield "pow remainder xlogy", (1.5, positive)
    yield "add sub rsub", (x, row, Named(alpha=-2))
    yield "add mul div", (x, real(low=0.5))
    yield "div", (x, row, Named(rounding_mode="floor")), (x, 0.3, Named(rounding_mode="trunc"))
    bits = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift"
    yield (
        f"{bits} __and__ __or__ __xor__ __lshift__ __rshift__",
        (whole(2, 3), whole(3)),
        (whole(3), 2),
    )
    yield bits, (6, whole(3))
    yield "bitwise_not", (whole(3),)
    yield "clamp clip", (x, -1, 0.5), (x, real(3, high=0), real(3, low=0))
    yield "lerp", (x, row, 0.7), (x, row, unit)
    yield "addcmul addcdiv", (x, row, positive, Named(value=0.5))
    yield "fma", (x, row, positive)
    yield "where", (mask, x, row), (mask, 1.0, x), (mask, x, 1.0), (mask, 1.0, 2.0)
    yield "masked_fill", (x, mask, 2), (x, mask, real())

    # Reductions
    yield (
        "sum mean prod nansum max min std var std_mean var_mean amax amin aminmax norm trace",
        (x,),
    )
    yield "sum mean nansum amax amin logsumexp std var std_mean var_mean", (line, [0, 2])
    yield "prod max min argmax argmin cumsum", (line, 2)
    yield "cumprod cummax cummin logcumsumexp sort argsort", (line, 1)
    yield "sort argsort", (line, Named(stable=True, descending=True))
    yield "topk", (line, 2), (x, 1, 0, False)
    yield "searchsorted", (fixed(2, 5).sort().values, fixed(2, 3))
    yield "searchsorted", (fixed(5).sort().values, 0.5)
    yield "isin", (whole(2, 3), whole(2)), (whole(2, 3), 2)
    yield "median nanmedian nanmean", (x,), (line, 2)
    yield "quantile nanquantile", (fixed(2, 4), 0.4, 1), (fixed(5), fixed(2, low=0, high=1))
    yield "renorm", (x, 2, 0, 1.5)
    yield "_cdist_forward", (x, real(4, 3), 1.5, None)
    yield "_euclidean_dist", (x, real(4, 3))
    yield "_pdist_forward", (real(4, 3),)
    yield "bucketize", (fixed(2, 3), fixed(5).sort().values)
    yield "std var", (line, [1], Named(correction=0, keepdim=True))
    yield "any all count_nonzero", (mask,), (mask, 1), (mask, [0, 1])
    yield "linalg_vector_norm norm", (line, 2, [2]), (line, 3, [0, 1]), (line, 1, [2], True)
    yield "sum_to_size", (line, [2, 1])
    yield "softmax log_softmax _safe_softmax", (x, 1)
    yield "_softmax _log_softmax", (x, 0, False)
    yield "_softmax_backward_data _log_softmax_backward_data", (x, unit, 1, dtype)

    # Layers
    yield "layer_norm native_layer_norm", (line, [4], real(4), real(4), 1e-5)
    yield "rms_norm", (line, [4], real(4), 1e-5)
    yield "group_norm", (line, 1, *channels)
    yield "native_group_norm", (line, *channels, 2, 2, 4, 2, 1e-5)
    for training in (True, False):
        norm = line, *channels, *statistics, training, 0.1, 1e-5
        yield "batch_norm instance_norm", (*norm, False)
        yield "native_batch_norm _native_batch_norm_legit", norm
        if not norm[5]:
            yield "_native_batch_norm_legit_no_training", (*norm[:5], *norm[6:])
    yield "_native_batch_norm_legit", (line, *channels, True, 0.1, 1e-5)
    yield "_batch_norm_with_update", (line, *channels, *statistics, 0.1, 1e-5)
    for rank, source in enumerate([line, image, volume], 1):
        windows = f"max_pool{rank}d max_pool{rank}d_with_indices avg_pool{rank}d"
        yield windows, (source, [2] * rank, [1] * rank, [1] * rank)
        adaptive = f"adaptive_max_pool{rank}d adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d"
        yield adaptive, (source, [2] * rank)
        yield f"reflection_pad{rank}d replication_pad{rank}d", (source, [1, -1] * rank)
        blending = [f"upsample_{x}linear{rank}d" for x in ("", "bi", "tri")][rank - 1]
        for names, corners in (
            (f"upsample_nearest{rank}d _upsample_nearest_exact{rank}d", ()),
            (f"{blending} {'upsample_bicubic2d' * (rank == 2)}", (rank == 1,)),
        ):
            yield names, (source, [5] * rank, *corners), (source, None, *corners, [2.0] * rank)
    places = torch.tensor([5, 0, 3, 6])
    yield "max_unpool2d", (real(1, 2, 2), places.view(1, 2, 2), [2, 4])
    yield "max_unpool3d", (real(1, 1, 2, 2), places.view(1, 1, 2, 2), [2, 2, 2], [1] * 3, [0] * 3)
    yield "im2col", (image, [2, 2], [1, 2], [1, 0], [2, 1])
    yield "copy", (x, turned()), (turned(), real(1))
    yield "cosine_similarity", (x, turned())
    yield "_weight_norm", (real(2, 3), real(2, 1), 0), (real(2, 3), real(), -1)
    yield "mse_loss smooth_l1_loss huber_loss", (x, turned()), (x, turned(), 0)
    yield "soft_margin_loss", (x, fixed(2, 3).sign())
    yield "binary_cross_entropy", (unit, turned(low=0, high=1), fixed(3))
    yield "binary_cross_entropy_with_logits", (x, unit), (x, unit, fixed(3), fixed(3, low=0))
    yield "cross_entropy_loss nll_loss nll_loss_nd", (x, classes, fixed(3, low=0.5))
    yield "cross_entropy_loss", (x, unit, None, 1, -100, 0.1)
    yield "multi_margin_loss", (x, classes, 2, 0.5, fixed(3))
    yield "nll_loss_forward", (x, classes, None, 1, -100)
    yield "nll_loss2d nll_loss2d_forward", (image, whole(1, 3, 4, high=2), None, 2, 1)
    yield "grid_sampler grid_sampler_2d", (image, real(1, 2, 2, 2, low=-1, high=1), 0, 0, False)
    yield "grid_sampler_3d", (volume, real(1, 1, 2, 1, 3, low=-1, high=1), 0, 1, True)
    yield "affine_grid_generator", (real(1, 2, 3), [1, 1, 2, 3], False)

    # Products, convolutions and attention
    yield "dot vdot matmul", (row, real(3))
    yield "mv matmul", (x, row)
    yield "mm matmul", (x, real(3, 4))
    yield "_int_mm", (whole(2, 3).char(), whole(3, 4).char())
    yield "bmm matmul", (line, real(2, 4, 3))
    yield "matmul", (image, real(2, 4, 2)), (row, image)
    yield "addmv", (real(2), x, row, Named(beta=0.5, alpha=-2))
    yield "addmm", (real(4), x, real(3, 4)), (real(2, 1), x, real(3, 4), Named(beta=0, alpha=2))
    yield "baddbmm", (box, line, real(2, 4, 3), Named(beta=-1, alpha=0.5))
    yield "addbmm", (row, line, real(2, 4, 3), Named(beta=-1, alpha=0.5))
    yield "addr", (x, real(2), row, Named(beta=0.5, alpha=-2))
    yield "bilinear", (x, real(2, 2), real(4, 3, 2), real(4))
    yield "linear", (line, real(3, 4), row), (x, real(4, 3))
    for rank, source in enumerate([line, image, real(1, 2, 2, 3, 3)], 1):
        ones, twos = [1] * rank, [2] * rank
        filters = real(2, 1, *twos), real(2)
        yield f"conv{rank}d", (source, *filters, twos, ones, ones, 2)
        yield f"conv{rank}d", (source, real(3, 2, *twos), None, ones, "same", twos)
        yield f"conv_transpose{rank}d", (source, *filters, twos, ones, ones, 2)
    for is_transposed in (False, True):
        general = line, real(2, 2, 2), real(2), [2], [1], [1], is_transposed, [0], 1
        yield "convolution", general
        yield "_convolution", (*general, False, False, False, False)
    # Values that are wider than the keys keep eager, and so the gradient, off its flash kernel.
    attended = line, real(2, 3, 4), real(2, 3, 5)
    yield "scaled_dot_product_attention", attended, (*attended, mask), (*attended, None, 0.0, True)
    tokens, norm = fixed(2, 3, 4), (fixed(4), fixed(4))
    projections = 4, 2, fixed(12, 4), fixed(12), fixed(4, 4), fixed(4)
    yield "_native_multi_head_attention", (tokens, tokens, tokens, *projections)
    feed_forward = fixed(5, 4), fixed(5), fixed(4, 5), fixed(4)
    layer = *projections, True, False, 1e-5, *norm, *norm, *feed_forward
    yield "_transformer_encoder_layer_fwd", (tokens, *layer)

    for name, gates in {"rnn_tanh": 1, "rnn_relu": 1, "gru": 3, "lstm": 4}.items():
        first = [real(1, 2, 1), real(1, 2, 1)] if name == "lstm" else real(1, 2, 1)
        weights = [real(gates, 1), real(gates, 1), real(gates), real(gates)]
        yield name, (real(2, 2, 1), first, weights, True, 1, 0.0, False, False, False)
        yield name, (real(3, 1), torch.tensor([2, 1]), first, weights, True, 1, 0.0, False, False)
    yield "_convert_indices_from_csr_to_coo", (torch.tensor([0, 2, 2, 3]), torch.tensor([1, 0, 1]))

    # Views and movement
    yield "alias clone contiguous lift_fresh lift_fresh_copy ravel flatten t tril triu zero", (x,)
    yield "alias_copy t_copy", (x,)
    yield "view _unsafe_view reshape view_copy", (line, [4, -1])
    yield "reshape", (x, [3, 2])
    yield "view", (fixed(2, 3), torch.int32)
    yield "view_as reshape_as", (box, fixed(3, 2))
    yield "expand broadcast_to expand_copy", (box, [2, 2, 3])
    yield "expand_as", (row, fixed(2, 3))
    yield "squeeze squeeze_copy", (box,), (box, 1), (box, [0, 1])
    yield "unsqueeze unbind unsqueeze_copy unbind_copy", (x, 1)
    yield "unflatten", (line, 2, [2, 2])
    yield "permute permute_copy", (line, [2, 0, 1])
    yield "transpose select transpose_copy select_copy", (line, 2, 1)
    yield "slice slice_copy", (line, 2, 1, 4, 2)
    yield "narrow narrow_copy", (line, 2, 1, 2)
    yield "unfold unfold_copy", (line, 2, 2, 1)
    yield "diagonal diagonal_copy", (line, 1, 0, 2)
    yield "as_strided as_strided_copy", (line, [3, 2], [2, 1])
    yield "chunk unsafe_chunk split unsafe_split split_copy", (x, 2, 1)
    yield "split split_with_sizes split_with_sizes_copy", (x, [1, 2], 1)
    yield "cat concat concatenate stack", ([x, positive], 1)
    yield "block_diag", ([x, row],)
    yield "_chunk_cat", ([fixed(2, 3), fixed(3)], 0, 2)
    yield "select_scatter", (x, row, 0, 1)
    yield "slice_scatter", (x, real(2, 2), 1, 0, 3, 2)
    yield "diagonal_scatter", (x, real(2), 1)
    yield "diag_embed", (x, -1, 2, 0)
    yield "flip", (x, [1])
    yield "rot90", (x, 1), (x, -1), (x, 2)
    yield "pixel_shuffle pixel_unshuffle channel_shuffle", (real(1, 4, 2, 4), 2)
    yield "roll", (x, [1], [1])
    yield "repeat", (x, [2, 1, 2])
    yield "constant_pad_nd", (x, [1, -1, 0, 2], 0.5)
    yield "pad", (line, [1, 2], "circular")
    wide = torch.float64
    yield "to", (x, wide), (x, "cpu", wide), (x, fixed(1).double()), (x, Named(dtype=wide))
    yield "_to_copy", (x, Named(dtype=wide))
    yield "type_as", (x, fixed(1).double())
    yield "copy", (x, row)
    yield "fill", (x, 2), (x, real())
    yield "embedding", (x, rows)
    yield "gather", (x, 1, whole(2, 4, high=3))
    yield "index_select", (x, 0, rows)
    yield "index", (x, [rows, whole(3, high=3)])
    yield "index_put", (x, [rows], real(3, 3), True), (x, [mask], fixed())
    yield "take", (x, rows)
    yield "one_hot", (rows, 3)
    yield "index_fill", (x, 1, rows, 2.0), (x, 1, rows, real())
    yield "put", (x, rows, row, True)
    yield "_unsafe_masked_index", (x, mask[0], [rows], 2.0)
    yield "_unsafe_masked_index_put_accumulate", (x, mask[0], [rows], real(3, 3))
    yield "index_add", (x, 0, rows, real(3, 3))
    yield "index_copy", (x, 0, torch.tensor([1]), real(1, 3))
    yield "scatter", (x, 1, whole(2, 1, high=3), positive), (x, 1, whole(2, 1, high=3), 2.0)
    yield "masked_scatter", (x, mask, real(6))
    for reduction in "sum", "mean", "amax", "amin", "prod":
        named = Named(include_self=reduction in ("sum", "amin"))
        yield "scatter_reduce", (x, 1, whole(2, 3, high=3), positive, reduction, named)
        yield "index_reduce", (x, 1, rows, positive, reduction, named)
    for source in fixed(2, 3), 1.5:
        yield "scatter", (fixed(2, 3), 1, whole(2, 3, high=3), source, Named(reduce="multiply"))
    yield "scatter_add", (x, 1, whole(2, 3, high=3), positive)

    # Factories and random ops
    yield "zeros ones empty rand randn", ([2, 3],)
    yield "rand randn", ([2, 3], no_generator)
    yield "zeros_like ones_like empty_like rand_like randn_like", (x,)
    yield "rand_like randn_like", (x, no_generator)
    yield "new_zeros new_ones new_empty", (x, [2])
    yield "full", ([2], 1.5)
    yield "full_like", (x, 1.5)
    yield "new_full", (x, [2], 1.5)
    yield "arange eye scalar_tensor", (3,)
    yield "arange eye", (2, 4)
    yield "arange", (0.5, 2, 0.25)
    yield "linspace logspace", (-1, 2.5, 5)
    yield "linspace", (fixed(), fixed(), 5), (fixed(), 2.5, 5), (-1, fixed(), 5)
    yield "tril_indices triu_indices", (3, 4, 1)
    for extra in ((), (no_generator,)):
        yield "randint", (7, [5], *extra), (-3, 7, [5], *extra)
        yield "randint_like", (mask.float(), 7, *extra), (whole(3), -3, 7, *extra)
    yield "random", (x, 7), (x, -3, 7)
    yield "uniform normal normal_functional", (x, 1.0, 3.0)
    yield "normal", (x, 2.0), (1.0, positive), (row, positive), (1.0, 2.0, [3])
    yield "exponential", (x, 2.0)
    yield "cauchy log_normal", (x, 1.0, 0.5)
    yield "geometric", (x, 0.3)
    yield "bernoulli", (unit,), (x, 0.3), (x, unit)
    dropouts = "dropout feature_dropout alpha_dropout feature_alpha_dropout native_dropout"
    yield dropouts, (line, 0.4, True), (line, 0.4, False)
    yield "native_dropout_backward", (x, mask, 2.5)


@functools.cache
def table_entries():
    """The ATen overloads that the op table has, by the table's name for them."""
    entries = {"prims::fma": torch.ops.prims.fma.default} if hasattr(torch.ops.prims, "fma") else {}
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        entry = f"{name}.{schema.overload_name}".rstrip(".")
        if namespace == "aten" and _core.is_known_op(entry):
            packet = getattr(torch.ops.aten, name)
            entries[entry] = getattr(packet, schema.overload_name or "default")
    return entries


def is_contraction(name):
    """Whether the op is a matrix product, a convolution or attention."""
    products = "matmul|v?dot|(bi)?linear|(add|b|badd)?b?m[mv]|_euclidean_dist|_int_mm"
    pattern = f"{products}|_?conv.*|.*attention|_transformer_.*"
    return bool(re.fullmatch(pattern, name.partition(".")[0]))


def copies(values):
    """Equal leaves, which share nothing."""
    copy = lambda x: x.detach().clone().requires_grad_(x.requires_grad)  # noqa: E731
    return tree_map_only(torch.Tensor, copy, values)


def _in_place(name):
    return f"__i{name[2:]}" if name.startswith("__") else f"{name}_"


def _method(name):
    return lambda self, *args, **kwargs: getattr(self, name)(*args, **kwargs)


def _in_lists(overload, args, kwargs):
    """The arguments of a foreach op that does the same twice."""
    parameters = overload._schema.arguments
    given = (*args, *kwargs.values()) if "addc" in overload.name() else args
    listed = tuple(
        [x, copies(x)] if isinstance(parameter.type, torch.ListType) else x
        for parameter, x in zip(parameters, given, strict=False)
    )
    return listed + given[len(listed) :], kwargs if given is args else {}


def _candidates(name, args, kwargs, overloads):
    for spelling in (name, _in_place(name)):
        writes = spelling != name
        if writes and not overloads[spelling] + overloads[f"_foreach_{spelling}"]:
            continue
        owners = [x for x in (torch, torch._C._nn, torch._C._linalg) if hasattr(x, spelling)]
        if owners and not name.startswith("__"):
            yield Case(
                f"torch.{spelling}", getattr(owners[0], spelling), args, kwargs, writes, None
            )
        if isinstance(args[0], torch.Tensor):
            yield Case(f"x.{spelling}", _method(spelling), args, kwargs, writes, None)
        for entry, overload in overloads[spelling]:
            yield Case(entry, overload, args, kwargs, writes, entry)
        for entry, overload in overloads[f"_foreach_{spelling}"]:
            yield Case(entry, overload, *_in_lists(overload, args, kwargs), writes, entry)


def _fits(case):
    """Whether eager takes the arguments as they are, and not by converting a tensor or a number."""
    if case.entry:
        for parameter, given in zip(case.op._schema.arguments, case.args, strict=False):
            first = given[0] if isinstance(given, list) else given
            if given is not None and ("Tensor" in str(parameter.type)) != torch.is_tensor(first):
                return False
    with contextlib.suppress(RuntimeError, TypeError, AttributeError, IndexError, ValueError):
        with torch.no_grad(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.filterwarnings("ignore", "index_reduce.* in beta|The reduce argument")
            case.op(*copies(case.args), **case.kwargs)
        return True
    return False


def tracked(values):
    return [x for x in tree_leaves(values) if torch.is_tensor(x) and x.requires_grad]


def writable(values):
    """Autograd refuses writes to leaves."""
    return tree_map_only(torch.Tensor, torch.clone, values)


def _tracked_if_differentiable(case):
    """Where eager has no derivative, there is none to compare."""
    leaves = copies(case.args)
    try:
        with torch.random.fork_rng(devices=[]):
            args = writable(leaves)
            result = case.op(*args, **case.kwargs)
            if ends := tracked(args[0] if case.writes else result):
                sum(y.sum() for y in ends).backward()
    except RuntimeError:
        return case._replace(args=tree_map_only(torch.Tensor, torch.detach, case.args))
    return case


@functools.cache
def cases(dtype):
    """Each sample as a function, as a method and in place, and each entry of the table directly."""
    overloads = collections.defaultdict(list)
    for entry, overload in table_entries().items():
        overloads[overload.overloadpacket.__name__].append((entry, overload))
    found = []
    for names, *samples in _samples(dtype):
        for name in names.split():
            for sample in samples:
                has_names = isinstance(sample[-1], Named)
                args, kwargs = (sample[:-1], dict(sample[-1])) if has_names else (sample, {})
                found += filter(_fits, _candidates(name, args, kwargs, overloads))
    return [_tracked_if_differentiable(case) for case in found]
