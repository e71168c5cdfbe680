"""Runs a transformer, a convolutional network and two short fusions beside eager PyTorch.

The networks are published architectures with random weights, so nothing is downloaded.
"""

import collections
import statistics
import time

import torch
import torch.nn.functional as F
import transformers

import spotweld


def minilm():
    """The sentence encoder all-MiniLM-L6-v2, on one sentence of 32 tokens."""
    config = transformers.BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    model = transformers.BertModel(config, add_pooling_layer=False).eval()
    return lambda x: model(x).last_hidden_state, torch.randint(config.vocab_size, (1, 32))


def resnet50():
    """The image classifier, on one picture of 224 by 224 pixels."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    # Statistics from data keep the activations from growing with each layer.
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.train()(torch.randn(2, 3, 224, 224))
    model.eval()
    return lambda x: model(x).logits, torch.randn(1, 3, 224, 224)


def bias_gelu(x, bias):
    return F.gelu(x + bias)


def add_layer_norm(x, residual, weight, bias):
    return F.layer_norm(x + residual, x.shape[-1:], weight, bias)


def median_seconds(programs, args):
    """The programs take turns, so that a busy machine slows them alike."""
    samples = [[] for _ in programs]
    for _ in range(7):
        for program, times in zip(programs, samples, strict=True):
            program(*args)
            count, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < 0.05:
                program(*args)
                count += 1
            times.append(spent / count)
    return [statistics.median(times) for times in samples]


def compare(name, program, *args):
    """Compiles the program, checks it against eager, and prints its timings and its kernels."""
    compiled = torch.compile(program, backend="spotweld")
    before, start = spotweld.stats()["compiled"], time.perf_counter()
    result = compiled(*args)
    first_call = time.perf_counter() - start
    generated = spotweld.stats()["compiled"] - before

    expected = program(*args)
    difference = float((result - expected).abs().max() / expected.abs().max())
    if not difference < 1e-3:
        raise SystemExit(f"{name} differs from eager by {difference:.1e} of its largest value")
    eager, fused = median_seconds((program, compiled), args)
    print(
        f"{name}: matches eager, to {difference:.0e} of the largest value\n"
        f"  eager {eager * 1e3:.2f} ms, Spotweld {fused * 1e3:.2f} ms: {eager / fused:.2f}x\n"
        f"  first call {first_call:.2f} s, with PyTorch's tracing (new kernels: {generated})"
    )

    explanation = spotweld.explain(program, *args)
    kinds = collections.Counter((x.schedule, *dict.fromkeys(x.ops)) for x in explanation.kernels)
    print(f"  kernel launches: {len(explanation.kernels)}")
    for (schedule, *ops), count in kinds.most_common():
        print(f"  {count:5} x {schedule}: {', '.join(ops)}")
    print(f"  ops left to PyTorch: {len(explanation.fallbacks)}")
    for fallback in explanation.fallbacks:
        print(f"        {fallback.op}: {fallback.reason}")
    print(flush=True)


@torch.no_grad()
def main():
    torch.manual_seed(0)
    compare("MiniLM, a transformer", *minilm())
    compare("ResNet-50, a convolutional network", *resnet50())
    x, residual, weight, bias = (torch.randn(s) for s in ((4096, 768), (4096, 768), 768, 768))
    compare("bias and GELU", bias_gelu, x, bias)
    compare("residual and layer norm", add_layer_norm, x, residual, weight, bias)


if __name__ == "__main__":
    main()
