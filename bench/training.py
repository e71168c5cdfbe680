#!/usr/bin/env python3
"""Time whole training steps beside eager PyTorch and Inductor, in one process, in turns.

A step is the forward pass, the loss, the backward pass and the optimizer. A compiler gets the loss
function and the optimizer's step.

    training.py                  every model
    training.py resnet18         one
    training.py --no-inductor    which takes minutes to compile
    training.py --curves         instead, how far 50 steps without dropout stray from eager's losses

  step     the median, in ms
  peak     how far the process's resident memory rises during a step, in MiB (Linux only)
"""

import argparse
import concurrent.futures
import ctypes
import functools
import pathlib
import re
import statistics
import time

import torch
import torch.nn.functional as F
import transformers

from scoreboard import require_vectorised_inductor

STEPS = 50


def bert(dropout=0.1):
    config = transformers.BertConfig(
        vocab_size=8000,
        hidden_size=384,
        num_hidden_layers=6,
        num_attention_heads=12,
        intermediate_size=1536,
        hidden_dropout_prob=dropout,
        attention_probs_dropout_prob=dropout,
    )
    model = transformers.BertForMaskedLM(config)
    batches = [torch.randint(8000, (4, 128)) for _ in range(4)]
    return (
        lambda tokens: F.cross_entropy(model(tokens).logits.flatten(0, 1), tokens.flatten()),
        torch.optim.AdamW(model.parameters(), lr=1e-4),
        [(tokens,) for tokens in batches],
    )


def resnet18():
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], num_labels=100
    )
    model = transformers.ResNetForImageClassification(config)
    return (
        lambda images, labels: F.cross_entropy(model(images).logits, labels),
        torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9),
        [(torch.randn(8, 3, 128, 128), torch.randint(100, (8,))) for _ in range(4)],
    )


WITHOUT_DROPOUT = {"bert_no_dropout": functools.partial(bert, 0.0), "resnet18": resnet18}
MODELS = {"bert": bert} | WITHOUT_DROPOUT


def trainer(build, backend):
    """A call that takes one step on a model of its own, and returns the loss."""
    torch.manual_seed(0)
    loss_of, optimizer, batches = build()
    update = optimizer.step
    if backend != "eager":
        loss_of = torch.compile(loss_of, backend=backend, dynamic=False)
        update = torch.compile(update, backend=backend, dynamic=False)

    def step():
        batches.append(batches.pop(0))
        loss = loss_of(*batches[0])
        loss.backward()
        update()
        optimizer.zero_grad()
        return loss.item()

    return step


def seconds(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def peak_mebibytes(step):
    def status(field):
        text = pathlib.Path("/proc/self/status").read_text()
        return int(re.search(rf"{field}:\s*(\d+)", text)[1]) / 1024

    libc, mmap_threshold = ctypes.CDLL(None), -3
    libc.mallopt(mmap_threshold, 1 << 16)  # Freed tensors leave the process at once.
    libc.malloc_trim(0)
    pathlib.Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    # A new thread has none of the scratch memory that kernels and libraries keep between calls.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        thread.submit(step).result()
    return status("VmHWM") - before


def medians(measure, steps, rounds):
    samples = [{name: measure(step) for name, step in steps.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in samples) for name in steps}


def show(name, title, values, scale, against):
    ratio = values["spotweld"] / min(values[peer] for peer in against)
    cells = "".join(f"{side:>10} {value * scale:<8.1f}" for side, value in values.items())
    print(f"{name:17}{title:8}{cells}{ratio:6.2f} of {' or '.join(against)}", flush=True)


def compare_curves(name, build):
    """Eager on one thread adds in another order, which shows how far rounding alone leads."""

    def curve(backend):
        step = trainer(build, backend)
        return torch.tensor([step() for _ in range(STEPS)])

    want, ours, threads = curve("eager"), curve("spotweld"), torch.get_num_threads()
    torch.set_num_threads(1)
    reordered = curve("eager")
    torch.set_num_threads(threads)
    print(
        f"{name:17}loss {want[0]:.3f} to {want[-1]:.3f}; largest difference:"
        f" spotweld {(ours - want).abs().max():.1e},"
        f" eager on one thread {(reordered - want).abs().max():.1e}"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help=f"models: {', '.join(MODELS)}")
    parser.add_argument("--rounds", type=int, default=15)
    for flag in ("--no-inductor", "--curves"):
        parser.add_argument(flag, action="store_true")
    args = parser.parse_args()
    suite = WITHOUT_DROPOUT if args.curves else MODELS
    if unknown := set(args.only).difference(suite):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    chosen = {name: suite[name] for name in args.only or suite}
    torch._dynamo.config.recompile_limit = 64  # All sides' optimizers share their code.
    if args.curves:
        for name, build in chosen.items():
            compare_curves(name, build)
        return

    peers = ["eager"] if args.no_inductor else ["eager", "inductor"]
    if not args.no_inductor:
        require_vectorised_inductor()
    trainers = {}
    for name, build in chosen.items():
        steps = trainers[name] = {side: trainer(build, side) for side in ("spotweld", *peers)}
        medians(seconds, steps, 2)
        show(name, "step", medians(seconds, steps, args.rounds), 1e3, peers)
    # Last, since it changes the allocator for good.
    for name, steps in trainers.items():
        show(name, "peak", medians(peak_mebibytes, steps, 3), 1, ["eager"])


if __name__ == "__main__":
    main()
