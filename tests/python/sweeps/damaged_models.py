"""Fuzzes the reader of .pt2 files: damaged_models.py FIRST:LAST

Each seed changes a few values in the JSON of a good model, and keeps the archive's checksums right.
The model must be refused with an ordinary error, or else compile and run.
"""

import collections
import copy
import ctypes
import json
import random
import resource
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import torch
from torch import nn
from torch.export import Dim

from harness.deployed import Failed, Loaded, Tensor, save

INTERNAL = 5
MOST_ELEMENTS = 1 << 22
ODD_NUMBERS = 0, 1, -1, 2, 3, 7, -9, 64, 2**20, 2**31, 2**40, 2**62, -(2**63), 2**64 - 1
ODD_VALUES = None, True, 0.5, "", "Infinity", [], {}, {"as_none": True}, {"as_ints": []}


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(4, 6, 3, padding=1, groups=2), nn.BatchNorm1d(6)
        self.table = nn.Embedding(5, 6)
        self.register_buffer("total", torch.zeros(6))

    def forward(self, x, more):
        y = nn.functional.avg_pool1d(self.norm(self.conv(x)), 2).transpose(1, 2)
        with torch.no_grad():
            self.total.add_(y.sum((0, 1)))
        a, b = (y + self.table(more["i"])).split(3, -1)
        z = nn.functional.scaled_dot_product_attention(a, b, b).reshape(x.shape[0] * 4, 3)
        z = nn.functional.pad(z.repeat(1, 2), (1, 1)).unfold(1, 3, 2).cumsum(1)
        return {"z": torch.cat([z, z.flip(1)], 1).softmax(-1), "m": b.max(1), "u": a.unbind(1)}


def originals(folder):
    args, shapes = [torch.randn(3, 4, 8), {"i": torch.arange(4)}], [{0: Dim.AUTO}, {"i": None}]
    models = []
    for decomposed in False, True:
        path = save(Mixed(), folder / "good.pt2", args, None, decomposed, dynamic_shapes=shapes)
        with zipfile.ZipFile(path) as archive:
            models.append({name: archive.read(name) for name in archive.namelist()})
    return models


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        if key != "metadata":
            yield value, key
            if isinstance(value[key], dict | list):
                yield from places_in(value[key])


def damage(document, rng):
    places = list(places_in(document))
    operands = [x for owner, key in places if key == "arg" for x in places_in(owner)]
    for _ in range(rng.choice([1, 1, 2, 4])):
        owner, key = rng.choice(operands if operands and rng.random() < 0.5 else places)
        if (key not in owner) if isinstance(owner, dict) else key >= len(owner):
            continue
        old, kind = owner[key], rng.random()
        if kind < 0.1:
            del owner[key]
        elif kind < 0.2:
            owner[key] = copy.deepcopy(rng.choice(ODD_VALUES))
        elif isinstance(old, int):
            owner[key] = rng.choice(ODD_NUMBERS)
        elif isinstance(old, str) and old and kind < 0.5:
            at = rng.randrange(len(old))
            owner[key] = old[:at] + rng.choice(["", *"()[]'0-*/,. \"\0"]) + old[at + 1 :]
        else:
            alike = [x[key] for x, _ in places if isinstance(x, dict) and key in x]
            owner[key] = copy.deepcopy(rng.choice(alike or [old]))


def run(model):
    inputs = []
    for number in range(len(model.names("input"))):
        model.call("describe_input", number, ctypes.byref(described := Tensor()))
        if torch.Size(described.sizes[: described.rank]).numel() > MOST_ELEMENTS:
            return
        inputs.append(described.empty().zero_())
    model(*inputs)


def try_one(models, rng, folder):
    files = dict(rng.choice(models))
    documents = sorted(name for name in files if name.endswith(".json"))
    name = rng.choice([x for x in documents for _ in range(6 if "models/" in x else 1)])
    damage(document := json.loads(files[name]), rng)
    files[name] = json.dumps(document)
    with zipfile.ZipFile(folder / "damaged.pt2", "w") as archive:
        for name, contents in files.items():
            archive.writestr(name, contents)
    try:
        run(Loaded(folder / "damaged.pt2"))
    except Failed as failure:
        return f"internal: {failure}"[:300] if failure.status == INTERNAL else "refused"
    except UnicodeDecodeError:
        pass
    return "ran"


def main():
    first, last = map(int, sys.argv[1].split(":"))
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        models = originals(Path(folder))
        resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
        for seed in range(first, last + 1):
            print(f"Seed {seed}", end="\r", file=sys.stderr)
            start = time.perf_counter()
            outcome = try_one(models, random.Random(seed), Path(folder))
            outcome = "slow" if time.perf_counter() - start > 5 else outcome
            outcomes[outcome.partition(":")[0]] += 1
            if outcome not in ("refused", "ran"):
                print(f"Seed {seed}: {outcome}")
    print(dict(outcomes))
    return int(not set(outcomes) <= {"refused", "ran"})


if __name__ == "__main__":
    sys.exit(main())
