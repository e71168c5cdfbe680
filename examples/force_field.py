"""Trains a small force field on forces, which are the negative gradient of its energy.

The network passes messages between atoms, with filters that depend on their distances. It learns
from clusters of two kinds of atom, whose true forces come from a Morse potential.
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import spotweld

CLUSTERS, ATOMS = 16, 12  # For each step.
CUTOFF, BASIS = 4.0, 24
FIRST, SECOND = (~torch.eye(ATOMS, dtype=torch.bool)).nonzero().T  # The atoms of each pair.

Energy = Callable[[Tensor, Tensor], Tensor]


def distances(positions: Tensor) -> Tensor:
    return torch.linalg.vector_norm(positions[:, FIRST] - positions[:, SECOND], dim=-1)


def morse(kinds: Tensor, positions: Tensor) -> Tensor:
    bond = 1 + 0.1 * (kinds[:, FIRST] + kinds[:, SECOND])
    return (1 - (1.5 * (bond - distances(positions))).exp()).square().sum() / 2


def mlp(inputs: int, width: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, outputs))


class ForceField(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.embedding, self.energy = nn.Embedding(2, width), mlp(width, width, 1)
        self.filters = nn.ModuleList(mlp(BASIS, width, width) for _ in range(2))

    def forward(self, kinds: Tensor, positions: Tensor) -> Tensor:
        distance = distances(positions).unsqueeze(-1)
        basis = (-12 * (distance - torch.linspace(0, CUTOFF, BASIS)).square()).exp()
        atoms = self.embedding(kinds)
        for filters in self.filters:
            messages = atoms[:, SECOND] * filters(basis)
            atoms = atoms + F.silu(torch.zeros_like(atoms).index_add(1, FIRST, messages))
        total: Tensor = self.energy(atoms).sum()
        return total


def forces(energy: Energy, kinds: Tensor, positions: Tensor) -> Tensor:
    return -torch.autograd.grad(energy(kinds, positions), positions, create_graph=True)[0]


def force_error(model: Energy, kinds: Tensor, positions: Tensor) -> Tensor:
    return F.mse_loss(forces(model, kinds, positions), forces(morse, kinds, positions).detach())


def train(model: nn.Module, loss_of: Callable[..., Tensor], steps: int) -> list[float]:
    torch.manual_seed(1)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    lattice = 1.2 * torch.cartesian_prod(*map(torch.arange, (3, 2, 2)))
    losses = []
    for _ in range(steps):
        positions = lattice + 0.1 * torch.randn(CLUSTERS, ATOMS, 3)
        loss = loss_of(model, torch.randint(2, (CLUSTERS, ATOMS)), positions.requires_grad_())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--eager", action="store_true", help="run without Spotweld")
    args = parser.parse_args()
    torch.manual_seed(0)
    model, start = ForceField(), time.perf_counter()
    losses = train(model, force_error if args.eager else spotweld.compile(force_error), args.steps)
    print(f"{args.steps} steps took {time.perf_counter() - start:.1f} s.")
    print(f"The forces' RMS error fell from {losses[0] ** 0.5:.3f} to {losses[-1] ** 0.5:.3f}.")


if __name__ == "__main__":
    main()
