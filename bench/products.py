#!/usr/bin/env python3
"""Time single products, convolutions and attentions from real models, beside PyTorch's own.

    products.py                     every case, in float32 and bfloat16
    products.py conv --dtypes f32   those whose names contain a word
    ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 MKL_ENABLE_INSTRUCTIONS=AVX2 products.py
                                    with every side held to AVX2

Spotweld runs an exported program, so no time goes to Dynamo's guards. `ratio` is PyTorch's time
over Spotweld's. `peak` is Spotweld's share of the peak rate in float32. `error` is Spotweld's error
against float64, over PyTorch's.
"""

import argparse
import math
import statistics
import sys
import time

import torch
import torch.nn.functional as F

import spotweld
from engines import peak_flops, summary

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
CASES = {}  # By name: a function, the sizes of its operands, and its multiply-adds.


def linear(model, rows, inputs, outputs):
    sizes = (rows, inputs), (outputs, inputs), (outputs,)
    name = f"linear {model} {rows}x{inputs}x{outputs}"
    CASES[name] = lambda x, w, b: F.linear(x, w, b), sizes, rows * inputs * outputs


def matmul(model, left, right, function=lambda a, b: a @ b):
    made = function(torch.empty(left, device="meta"), torch.empty(right, device="meta"))
    terms = math.isqrt(math.prod(left) * math.prod(right) // made.numel() // math.prod(left[:-2]))
    CASES[f"matmul {model} {'x'.join(map(str, made.shape))}"] = (
        function,
        (left, right),
        made.numel() * terms,
    )


def conv(
    model, image, filters, taps, stride=1, groups=1, dilation=1, transposed=False, padding=None
):
    rank = len(image) - 2
    padding = dilation * (taps - 1) // 2 if padding is None else padding
    op = getattr(F, f"conv_transpose{rank}d" if transposed else f"conv{rank}d")
    channels = (image[1], filters // groups) if transposed else (filters, image[1] // groups)
    sizes = image, (*channels, *[taps] * rank), (filters,)

    def function(x, w, b):
        return op(x, w, b, stride=stride, padding=padding, dilation=dilation, groups=groups)

    made = function(*(torch.empty(each, device="meta") for each in sizes))
    count = math.prod(image) if transposed else made.numel()
    name = f"conv {model} {'x'.join(map(str, image))} {filters} k{taps} s{stride}"
    CASES[name] = function, sizes, count * math.prod(sizes[1][1:])


def attention(model, batch, heads, queries, keys, size, causal=False, shared=None):
    def function(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=bool(shared))

    sizes = (batch, heads, queries, size), *[(batch, shared or heads, keys, size)] * 2
    work = 2 * batch * heads * queries * keys * size // (2 if causal else 1)
    CASES[f"attention {model} {batch}x{heads}x{queries}x{keys}x{size}"] = function, sizes, work


for rows in (1, 7, 16, 128, 1024):
    linear("bert", rows, 768, 768)
    linear("bert", rows, 768, 3072)
linear("bert", 128, 3072, 768)
linear("minilm", 37, 384, 1536)
linear("vit", 197, 384, 1152)
linear("whisper", 1500, 1536, 384)
linear("llama", 1, 4096, 4096)
linear("llama", 4, 4096, 11008)
linear("llama", 511, 4096, 4096)
linear("smollm", 1, 576, 49152)
linear("gpt2 head", 33, 768, 50257)
linear("resnet head", 8, 2048, 1000)
linear("dlrm", 2048, 13, 512)
linear("dlrm", 2048, 479, 1024)
linear("dlrm", 2048, 256, 1)
linear("nerf", 65536, 63, 256)
matmul("square", (1024, 1024), (1024, 1024))
matmul("square", (2048, 2048), (2048, 2048))
matmul("odd", (1021, 1019), (1019, 1031))
matmul("gpt2", (1, 768), (768, 2304))
matmul("gpt2", (100, 768), (768, 2304))
matmul("gradient", (1024, 768), (1024, 3072), lambda a, b: a.T @ b)
matmul("gram", (16384, 64), (16384, 64), lambda a, b: a.T @ b)
matmul("scores", (96, 128, 64), (96, 128, 64), lambda a, b: a @ b.mT)
matmul("values", (96, 128, 128), (96, 128, 64))
matmul("dlrm", (2048, 27, 64), (2048, 27, 64), lambda a, b: a @ b.mT)
conv("resnet", (8, 3, 224, 224), 64, 7, 2)
conv("resnet", (8, 64, 56, 56), 64, 3)
conv("resnet", (1, 64, 56, 56), 256, 1)
conv("resnet", (1, 128, 56, 56), 128, 3, 2)
conv("resnet", (1, 256, 14, 14), 256, 3)
conv("resnet", (1, 512, 28, 28), 1024, 1, 2)
conv("resnet", (1, 512, 7, 7), 512, 3)
conv("resnet", (1, 2048, 7, 7), 512, 1)
conv("resnext", (1, 256, 28, 28), 256, 3, groups=32)
conv("mobilenet", (1, 72, 56, 56), 72, 3, groups=72)
conv("mobilenet", (1, 672, 14, 14), 672, 5, 2, groups=672)
conv("convnext", (1, 96, 56, 56), 96, 7, groups=96)
conv("vit", (1, 3, 224, 224), 768, 16, 16, padding=0)
conv("deeplab", (1, 256, 33, 33), 256, 3, dilation=6)
conv("inception", (1, 80, 73, 73), 192, 3, padding=0)
conv("yolo", (1, 128, 41, 41), 255, 1)
conv("unet head", (1, 64, 128, 128), 3, 3)
conv("unet up", (1, 128, 40, 40), 64, 2, 2, transposed=True, padding=0)
conv("dcgan", (16, 256, 8, 8), 128, 4, 2, transposed=True, padding=1)
conv("whisper", (1, 384, 3000), 384, 3, 2)
conv("wavenet", (1, 64, 4001), 128, 3, dilation=16)
conv("hifigan", (1, 256, 200), 128, 16, 8, transposed=True, padding=4)
conv("unet3d", (1, 32, 16, 32, 32), 32, 3)
attention("minilm", 8, 12, 128, 128, 32)
attention("bert", 1, 12, 128, 128, 64)
attention("bert", 1, 12, 19, 19, 64)
attention("vit", 1, 6, 197, 197, 64)
attention("whisper", 1, 6, 1500, 1500, 64)
attention("diffusion", 2, 8, 1024, 77, 40)
attention("gpt2", 1, 12, 1024, 1024, 64, causal=True)
attention("llama", 1, 32, 511, 511, 128, causal=True, shared=8)
attention("llama", 1, 32, 1, 2000, 128, shared=8)
attention("gpt2", 4, 12, 1, 333, 64)


def median_seconds(calls, seconds):
    """They take turns, so that a busy machine slows all alike."""
    samples = [[] for _ in calls]
    for _ in range(5):
        for call, times in zip(calls, samples, strict=True):
            call()
            count, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < seconds / 5:
                call()
                count += 1
            times.append(spent / count)
    return [statistics.median(times) for times in samples]


@torch.no_grad()
def measure(function, sizes, dtype, args):
    torch.manual_seed(0)
    operands = [torch.randn(each).to(dtype) for each in sizes]
    module = torch.nn.Module()
    module.forward = function
    ours = spotweld.jit(
        torch.export.export(module, tuple(operands)), options={"single_ops": True, "strict": True}
    )
    before = spotweld.stats()["launched"]
    results = ours(*operands), function(*operands)
    if spotweld.stats()["launched"] == before:
        return None
    error = math.nan
    if not args.no_errors:
        exact = function(*(x.double() for x in operands))
        mine, theirs = ((x - exact).norm().item() for x in results)
        error = mine / theirs
    calls = lambda: ours(*operands), lambda: function(*operands)
    return *median_seconds(calls, args.seconds), error


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("only", nargs="*", help="words of the cases' names")
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each side of each case")
    parser.add_argument("--no-errors", action="store_true", help="skip the runs in float64")
    args = parser.parse_args()
    rate = peak_flops()
    print(f"peak: {rate / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} threads")
    for dtype in args.dtypes:
        ratios, errors = [], []
        for name, (function, sizes, work) in CASES.items():
            if args.only and not any(word in name for word in args.only):
                continue
            if not (row := measure(function, sizes, DTYPES[dtype], args)):
                print(f"{dtype:4} {name:48} is left to PyTorch")
                continue
            ours, theirs, error = row
            ratios.append(theirs / ours)
            errors.append(error)
            print(
                f"{dtype:4} {name:48} {ours * 1e6:9.1f} us  ratio {ratios[-1]:5.2f}"
                f"  peak {2 * work / ours / rate:4.0%}  error {error:4.2f}",
                flush=True,
            )
        if ratios:
            print(
                f"{dtype}: {len(ratios)} cases, {summary(ratios)}, largest error {max(errors):.2f}"
            )


if __name__ == "__main__":
    sys.exit(main())
