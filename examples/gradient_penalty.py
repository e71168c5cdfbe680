"""Trains a critic with a gradient penalty that passes through a spatial transformer.

The penalty is a function of a gradient, so each step differentiates grid_sample twice. Inductor
cannot: its backward graphs have no derivative.
"""

import argparse
import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import spotweld

SIZE = 32


class Critic(nn.Module):
    """Chooses where to look in an image, resamples it there, and scores what it sees."""

    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Linear(3 * SIZE * SIZE, 6)
        self.score = nn.Sequential(nn.Linear(3 * SIZE * SIZE, 64), nn.SiLU(), nn.Linear(64, 1))

    def forward(self, images: Tensor) -> Tensor:
        theta = torch.eye(2, 3) + 0.2 * self.locate(images.flatten(1)).tanh().view(-1, 2, 3)
        grid = F.affine_grid(theta, list(images.shape), align_corners=False)
        glimpse = F.grid_sample(images, grid, "bicubic", "border", align_corners=False)
        scores: Tensor = self.score(glimpse.flatten(1))
        return scores


def train(critic: nn.Module, forward: Callable[[Tensor], Tensor], steps: int) -> list[float]:
    """Learns to tell bright images from dark ones, with a slope of 1 between them."""
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(critic.parameters(), lr=0.002)
    losses = []
    for _ in range(steps):
        real, fake = (
            F.interpolate(torch.rand(16, 3, 4, 4) + shift, SIZE, mode="bilinear")
            for shift in (0.0, -1.0)
        )
        between = real.lerp(fake, torch.rand(16, 1, 1, 1)).requires_grad_()
        (slope,) = torch.autograd.grad(forward(between).sum(), between, create_graph=True)
        penalty = (slope.flatten(1).norm(dim=1) - 1).square().mean()
        loss = forward(fake).mean() - forward(real).mean() + 10 * penalty
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    critic = Critic()
    twin = copy.deepcopy(critic)
    ours = train(critic, torch.compile(critic, backend="spotweld"), steps)
    try:
        theirs = train(twin, twin, steps)
    except RuntimeError as error:  # Older versions of PyTorch lack this second derivative.
        print(f"Eager cannot: {error}")
        theirs = [torch.nan] * steps
    print("step  Spotweld     eager")
    for step, (loss, eager) in enumerate(zip(ours, theirs, strict=True)):
        print(f"{step:4}{loss:10.4f}{eager:10.4f}")
    print(f"Kernels launched: {spotweld.stats()['launched']}")


if __name__ == "__main__":
    main()
