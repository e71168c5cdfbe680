"""Scale-out is PyTorch's own. Run as a script, this file is one of two workers."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.profiler import profile

import spotweld

WORKERS = 2


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.norm = nn.Linear(400, 400), nn.LayerNorm(400)

    def forward(self, x):
        return self.norm(x + self.layer(x))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = nn.Linear(8, 400), Block(), nn.Linear(400, 4)

    def forward(self, x):
        return self.third(self.second(F.gelu(self.first(x)))).tanh()


def train(wrap, share):
    """Returns the parameters after a few steps on a share of each batch, and what the last ran."""
    torch.manual_seed(0)
    model = Network().double()
    program, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(4):
        x, labels = torch.randn(12, 8, dtype=torch.float64), torch.randint(4, (12,))
        optimizer.zero_grad()
        with profile() as profiler:
            F.cross_entropy(program(x[share]), labels[share]).backward()
        optimizer.step()
    state = model.state_dict().items()
    whole = {name: x.full_tensor() if isinstance(x, DTensor) else x for name, x in state}
    return whole, {x.name for x in profiler.events()}


def compiled(model):
    return torch.compile(model, backend=spotweld.backend, options={"strict": True})


def replicated(model):
    # Small buckets, so that Dynamo cuts the graph to overlap it with communication.
    return compiled(nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1))


def sharded(model):
    mesh = init_device_mesh("cpu", (WORKERS,))
    fully_shard(model.second, mesh=mesh)
    return compiled(fully_shard(model, mesh=mesh))


def work(rank, folder, way):
    distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=WORKERS)
    torch.save(train(globals()[way], slice(rank, None, WORKERS)), f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


@pytest.mark.parametrize("way", ["replicated", "sharded"])
def test_two_workers_match_one_process(tmp_path, way):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    workers = [
        subprocess.Popen([sys.executable, __file__, str(rank), tmp_path, way], env=environment)
        for rank in range(WORKERS)
    ]
    try:
        assert [worker.wait(timeout=300) for worker in workers] == [0] * WORKERS
    finally:
        for worker in workers:
            worker.kill()
    want, _ = train(lambda model: model, slice(None))
    for rank in range(WORKERS):
        parameters, ran = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(parameters, want)
        assert any(x.startswith("spotweld::") and "linear_backward" in x for x in ran)
        assert not {"aten::mm", "aten::addmm"} & ran


if __name__ == "__main__":
    work(int(sys.argv[1]), *sys.argv[2:])
