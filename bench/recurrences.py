#!/usr/bin/env python3
"""Time nn.LSTM beside PyTorch's own fused one, in inference and in a training step.

The two take turns in one process, and each figure is a median in µs.
"""

import statistics

import torch

import spotweld
from sparse import microseconds, timer_of

# Steps, batch, inputs, hidden units and layers.
SIZES = [
    (100, 1, 64, 128, 1),
    (50, 1, 512, 512, 1),
    (200, 8, 32, 32, 1),
    (100, 16, 64, 128, 2),
    (60, 33, 32, 96, 2),
    (50, 32, 512, 512, 1),
    (50, 64, 256, 256, 1),
    (30, 256, 64, 64, 1),
]


def ratio_for(sizes, is_training):
    torch.compiler.reset()
    model, x = torch.nn.LSTM(*sizes[2:]), torch.randn(sizes[:3])
    compiled = spotweld.compile(model)

    def step(side):
        y = side(x)[0]
        if is_training:
            y.sum().backward()
        return y

    with torch.set_grad_enabled(is_training):
        torch.testing.assert_close(step(compiled), step(model), rtol=1e-4, atol=1e-4)
        sides = {"Spotweld": compiled, "PyTorch": model}
        times = microseconds({who: timer_of(lambda f=f: step(f)) for who, f in sides.items()})
    ratio = times["PyTorch"] / times["Spotweld"]
    print(f"{sizes!s:26}{ratio:5.2f}x  " + "  ".join(f"{k} {v:.0f}" for k, v in times.items()))
    return ratio


def main():
    torch.set_num_threads(2)
    for mode in "inference", "training":
        ratios = [ratio_for(sizes, mode == "training") for sizes in SIZES]
        mean = statistics.geometric_mean(ratios)
        print(f"{mode}: geometric mean {mean:.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
