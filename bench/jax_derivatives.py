"""The jobs of the group `derivatives`, written for jax.jit, on the same weights and inputs."""

import inspect
import itertools

import jax
import jax.numpy as jnp
import torch
from torch.autograd import grad


def mlp(weights, x, activation=jnp.tanh):
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = activation(x @ weight.T + bias)
    return x @ weights[-2].T + weights[-1]


def pinn_step(weights, points):
    def slopes(points):
        return jax.grad(lambda p: mlp(weights, p).sum())(points)

    u, first = mlp(weights, points)[:, 0], slopes(points)
    u_xx = jax.grad(lambda p: slopes(p)[:, 0].sum())(points)[:, 0]
    return jnp.square(first[:, 1] + u * first[:, 0] - 0.01 * u_xx).mean()


def laplacian_by_func(weights, x):
    hessians = jax.vmap(jax.hessian(lambda point: mlp(weights, point).squeeze()))(x)
    return jnp.square(jnp.trace(hessians, axis1=1, axis2=2)).mean()


def force_field_step(weights, positions, target, kinds, centres, i, j):
    def energy(positions):
        distance = jnp.linalg.norm(positions[i] - positions[j], axis=1, keepdims=True)
        basis, h = jnp.exp(-2 * jnp.square(distance - centres)), weights[0][kinds]
        for filters in weights[5:9], weights[9:]:
            messages = h[j] * mlp(filters, basis, jax.nn.silu) * jnp.cos(distance * 0.3)
            h = h + jax.nn.silu(jnp.zeros_like(h).at[i].add(messages))
        return mlp(weights[1:5], h, jax.nn.silu).sum()

    return jnp.square(jax.grad(energy)(positions) + target).mean()


def pair_forces_by_func(positions):
    def energy(p):
        d = p[:, None] - p
        squares = jnp.square(d - 20 * jnp.round(d / 20)).sum(-1)
        inverse = (1 / (squares + jnp.eye(len(p)) * 1e6 + 0.5)) ** 3
        return (inverse * inverse - inverse).sum()

    return -jax.grad(energy)(positions)


def arrays(values):
    return jax.tree.map(lambda x: jnp.asarray(x.detach().numpy()), values)


def twin_of(name, call):
    """A call that does what the eager job's `call` does. It finds the tensors in that closure."""
    function, held = globals()[name], inspect.getclosurevars(call).nonlocals
    if "weights" not in held:
        compiled, args, named = jax.jit(function), arrays([held["positions"]]), {}
    else:
        value = held["loss"](*held["inputs"])
        is_used = [g is not None for g in grad(value, held["weights"], allow_unused=True)]

        @jax.jit
        def compiled(*args, **named):
            value, gradients = jax.value_and_grad(function)(*args, **named)
            return value, list(itertools.compress(gradients, is_used))

        args = arrays([held["weights"], *held["inputs"]])
        found = inspect.getclosurevars(held["loss"]).nonlocals
        named = arrays({key: x for key, x in found.items() if torch.is_tensor(x)})
    return lambda: jax.tree.map(torch.from_dlpack, jax.block_until_ready(compiled(*args, **named)))
