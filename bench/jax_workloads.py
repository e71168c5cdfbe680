"""The scoreboard's forward rows, as JAX users write them.

JAX has no strides, so each array has its axes in the order of the PyTorch tensor's memory: a
channels-last image is NHWC. A program returns its results, and then the new values of the inputs
that PyTorch updates in place, unless they are results already.
"""

import jax
import jax.numpy as jnp

PROGRAMS = {}  # By workload: the function, and the positions of the inputs that it updates.


def program(*also, updates=()):
    def register(function):
        PROGRAMS.update(dict.fromkeys((function.__name__, *also), (function, updates)))
        return function

    return register


@program("bias_gelu_bf16")
def bias_gelu(x, bias):
    return jax.nn.gelu(x + bias, approximate=False)


@program()
def swiglu(a, b):
    return jax.nn.silu(a) * b


@program()
def lstm_cell(gates, bias, cell):
    i, f, g, o = jnp.split(gates + bias, 4, axis=1)
    cell = jax.nn.sigmoid(f) * cell + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(cell), cell


@program(updates=(0, 2, 3))
def adam_step(p, g, m, v):
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g * g
    return p - 1e-3 * m / (jnp.sqrt(v) + 1e-8), m, v


@program()
def rotary_embedding(q, cos, sin):
    first, second = jnp.split(q, 2, axis=-1)
    return q * cos[:, None] + jnp.concatenate((-second, first), -1) * sin[:, None]


@program()
def box_iou(a, b):
    low = jnp.maximum(a[:, None, :2], b[:, :2])
    high = jnp.minimum(a[:, None, 2:], b[:, 2:])
    overlap = jnp.maximum(high - low, 0).prod(-1)
    area_a, area_b = (a[:, 2:] - a[:, :2]).prod(-1), (b[:, 2:] - b[:, :2]).prod(-1)
    return overlap / (area_a[:, None] + area_b - overlap)


@program()
def residual_channels_last(x, scale, bias, skip):
    return jax.nn.relu(x * scale.ravel() + bias.ravel() + skip)


@program()
def transposed_add(x, y):
    return y + 2 * x.T


@program()
def row_cosine(x, y):
    return (x * y).sum(1) * jax.lax.rsqrt((x * x).sum(1) * (y * y).sum(1))


@program()
def column_moments(x):
    x = jax.nn.relu(x)
    return x.var(0, ddof=1), x.mean(0)


@program()
def logistic_loss(logits, targets):
    return (jax.nn.softplus(logits) - logits * targets).mean()


@program()
def nearest_centre(x, centres):
    return jnp.square(x[:, None] - centres).sum(-1).min(1)


@program()
def masked_softmax(scores, mask):
    return jax.nn.softmax(jnp.where(mask, -jnp.inf, scores * 0.125))


@program()
def add_layer_norm(x, residual, weight, bias):
    return jax.nn.standardize(x + residual) * weight + bias


@program()
def rms_norm_bf16(x, weight):
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.square(wide).mean(-1, keepdims=True) + 1e-6)
    return weight * (wide * scale).astype(x.dtype)


def batch_norm_relu(x, running_mean, running_var, weight, bias, axes):
    mean = x.mean(axes, keepdims=True)
    var = jnp.square(x).mean(axes, keepdims=True) - jnp.square(mean)  # As Flax has it.
    scale = jax.lax.rsqrt(var + 1e-5) * weight.reshape(mean.shape)
    count = x.size // weight.size
    return (
        jax.nn.relu((x - mean) * scale + bias.reshape(mean.shape)),
        0.9 * running_mean + 0.1 * mean.ravel(),
        0.9 * running_var + 0.1 * count / (count - 1) * var.ravel(),
    )


@program(updates=(1, 2))
def batch_norm(*inputs):
    return batch_norm_relu(*inputs, axes=(0, 2, 3))


@program(updates=(1, 2))
def batch_norm_channels_last(*inputs):
    return batch_norm_relu(*inputs, axes=(0, 1, 2))


@program()
def group_norm_silu(x, weight, bias):
    normal = jax.nn.standardize(x.reshape(len(x), 32, -1)).reshape(x.shape)
    return jax.nn.silu(normal * weight[:, None, None] + bias[:, None, None])
