"""Solves Burgers' equation with a physics-informed network, and plots its error.

    u_t + u u_x = VISCOSITY u_xx,  u(x, 0) = -sin(pi x),  u(-1, t) = u(1, t) = 0

The loss takes derivatives of the network, and training differentiates those again.
"""

import argparse
import math
import time
from collections.abc import Callable

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.autograd import grad

import spotweld

VISCOSITY = 0.02
POINTS = 2048  # For each step.


class Solution(nn.Module):
    """It meets the initial and boundary conditions by construction."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        hidden = (layer for _ in range(3) for layer in (nn.Linear(width, width), nn.Tanh()))
        self.network = nn.Sequential(nn.Linear(2, width), nn.Tanh(), *hidden, nn.Linear(width, 1))

    def forward(self, x: Tensor, t: Tensor) -> Tensor:
        change: Tensor = self.network(torch.cat((4 * x, t), 1))
        return t * (1 - x * x) * change - torch.sin(math.pi * x)


def mean_residual(solution: nn.Module, x: Tensor, t: Tensor) -> Tensor:
    u = solution(x, t)
    u_x, u_t = grad(u.sum(), (x, t), create_graph=True)
    (u_xx,) = grad(u_x.sum(), x, create_graph=True)
    residual: Tensor = u_t + u * u_x - VISCOSITY * u_xx
    return residual.square().mean()


def train(solution: nn.Module, loss_of: Callable[..., Tensor], steps: int) -> list[float]:
    torch.manual_seed(1)
    optimizer = torch.optim.Adam(solution.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    losses = []
    for _ in range(steps):
        x, t = torch.rand(POINTS, 1) * 2 - 1, torch.rand(POINTS, 1)
        loss = loss_of(solution, x.requires_grad_(), t.requires_grad_())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def exact(x: Tensor, t: Tensor) -> Tensor:
    """By the Cole-Hopf transformation, with Gauss-Hermite quadrature."""
    nodes, weights = map(torch.from_numpy, np.polynomial.hermite.hermgauss(100))
    angles = math.pi * (x - (4 * VISCOSITY * t).sqrt() * nodes)
    shares = (weights.log() - angles.cos() / (2 * math.pi * VISCOSITY)).softmax(-1)
    return -(shares * angles.sin()).sum(-1, keepdim=True).float()


def plot_error(solution: nn.Module, path: str) -> float:
    """Returns the relative error over the whole domain."""
    x, t = torch.cartesian_prod(torch.linspace(-1, 1, 201), torch.linspace(0, 1, 101)).split(1, 1)
    with torch.no_grad():
        found, truth = solution(x, t), exact(x, t)
    figure = Figure((9, 3.2), layout="constrained")
    panels = {"The network's solution": found, "Its error": found - truth}
    for axes, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        limit = values.abs().max().item()
        image = axes.imshow(
            values.view(201, 101), "RdBu", vmin=-limit, vmax=limit, extent=(0, 1, 1, -1)
        )
        axes.set(title=title, xlabel="t", ylabel="x", aspect="auto")
        figure.colorbar(image)
    figure.savefig(path)
    return float((found - truth).norm() / truth.norm())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--eager", action="store_true", help="run without Spotweld")
    parser.add_argument("--plot", default="burgers.png", metavar="FILE")
    args = parser.parse_args()
    torch.manual_seed(0)
    solution, start = Solution(), time.perf_counter()
    losses = train(
        solution, mean_residual if args.eager else spotweld.compile(mean_residual), args.steps
    )
    print(f"{args.steps} steps took {time.perf_counter() - start:.1f} s.")
    print(f"The loss fell from {losses[0]:.1e} to {losses[-1]:.1e}.")
    print(f"The relative error is {plot_error(solution, args.plot):.1e}. See {args.plot}.")


if __name__ == "__main__":
    main()
