#!/usr/bin/env python3
"""Time exported models by the two routes that need no PyTorch.

deployment.py steady [networks]      loaded, and as an object, beside spotweld.jit with freeze
deployment.py one-thread [networks]  an object beside ONNX Runtime, each on one thread
deployment.py start [networks]       spotweld-run's time to its first result, cold and warm; an
                                     object's first call over its usual one; and its code's size
"""

import argparse
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import torch

import engines
from networks import NETWORKS, vision

sys.path.append(str(pathlib.Path(__file__).parents[1] / "tests/python"))
from harness import deployed

ALL = NETWORKS | {"resnet18": ("convolution", lambda: vision("resnet18", 1))}
PROCESSES = 9
FIRST_CALL = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include "model.h"
static double now(void) {
  struct timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + t.tv_nsec * 1e-9;
}
static void* touched(size_t bytes) {
  volatile char* memory = malloc(bytes);
  for (size_t i = 0; i < bytes; ++i) memory[i] = 0;
  return (void*)memory;
}
int main(void) {
  void *x = touched(INPUT_BYTES), *y = touched(OUTPUT_BYTES);
  void* workspace = touched(model_workspace_bytes());
  double times[10] = {now()};
  for (int i = 0; i < 10; ++i) {
    const double start = now();
    if (model_run(x, y, workspace, NULL)) return 1;
    times[i] = now() - start;
  }
  for (int i = 0; i < 10; ++i) printf("%g ", times[i]);
}
"""


def compare(calls, want):
    for name, (call, outputs) in calls.items():
        result = call()
        got = torch.as_tensor(result) if outputs is None else outputs[0]
        assert (got - want).norm() < 2e-4 * want.norm(), f"{name} is wrong"
    return engines.median_seconds({name: call for name, (call, _) in calls.items()})


def steady(model, inputs, path):
    loaded = deployed.Loaded(path)
    calls = {
        "jit": (engines.prepare("spotweld.jit", model, inputs, None, {"freeze": True}), None),
        "loaded": loaded.bind(*inputs),
        "object": deployed.Object(path).bind(*inputs, threads=torch.get_num_threads()),
    }
    seconds = compare(calls, model(*inputs))
    ratios = {f"jit/{route}": seconds["jit"] / seconds[route] for route in ("loaded", "object")}
    return ratios | {f"{name} ms": value * 1e3 for name, value in seconds.items()}


def one_thread(model, inputs, path):
    torch.set_num_threads(1)
    calls = {
        "object": deployed.Object(path).bind(*inputs),
        "onnxruntime": (engines.prepare("onnxruntime", model, inputs, path.parent, {}), None),
    }
    seconds = compare(calls, model(*inputs))
    ratio = {"ratio": seconds["onnxruntime"] / seconds["object"]}
    return ratio | {f"{name} us": value * 1e6 for name, value in seconds.items()}


def start(model, inputs, path):
    files = deployed.input_files(path.parent, inputs)
    variables = os.environ | {"SPOTWELD_CACHE_DIR": str(path.parent / "cache")}
    runs = []
    for _ in range(4):
        begun = time.perf_counter()
        deployed.runner(path, *files, env=variables, check=True)
        runs.append(time.perf_counter() - begun)

    file, _ = deployed.build(path)
    sizes = f"-DINPUT_BYTES={inputs[0].nbytes}", f"-DOUTPUT_BYTES={model(*inputs).nbytes}"
    link = ["cc", "-O2", *sizes, file, "-xc", "-", "-o", "program"]
    subprocess.run(link, input=FIRST_CALL, text=True, cwd=file.parent, check=True)
    ratios = []
    for _ in range(PROCESSES):
        first, *later = map(float, subprocess.check_output([file.parent / "program"]).split())
        ratios.append(first / statistics.median(later))
    sections = subprocess.check_output(["size", "-A", file], text=True).splitlines()
    code = sum(int(line.split()[1]) for line in sections if line.startswith(".text"))
    return {
        "cold s": runs[0],
        "warm s": statistics.median(runs[1:]),
        "first/usual": statistics.median(ratios),
        "code for all processors, kB": code / 1000,
    }


MEASURES = {
    "steady": (steady, list(NETWORKS)),
    "start": (start, ["resnet18", "mobilenet_v3", "minilm_query", "policy_mlp", "audio_effect"]),
    "one-thread": (one_thread, ["policy_mlp", "audio_effect"]),
}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", nargs="?", choices=MEASURES)
    parser.add_argument("networks", nargs="*")
    args = parser.parse_args()
    for measure, usual in [MEASURES[args.measure]] if args.measure else MEASURES.values():
        for name in args.networks or usual:
            torch.manual_seed(0)
            model, inputs = ALL[name][1]()
            with tempfile.TemporaryDirectory() as folder:
                path = deployed.save(model.eval(), pathlib.Path(folder, "model.pt2"), inputs)
                figures = measure(model, inputs, path)
            print(f"{name:16}", *(f"  {k} {x:.3g}" for k, x in figures.items()), flush=True)


if __name__ == "__main__":
    main()
