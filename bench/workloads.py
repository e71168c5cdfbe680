"""The programs that Spotweld's speed is judged on, as PyTorch users write them.

A workload builds a callable and its inputs. Inputs that require grad make it a training
step: forward and backward are timed together.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Workload:
    name: str
    group: str
    build: Callable
    kept: Callable | None = None  # with dropout: recovers the mask from [outputs..., gradients...]


WORKLOADS: list[Workload] = []


def workload(group, kept=None, into=WORKLOADS):
    def register(build):
        into.append(Workload(build.__name__, group, build, kept))
        return build

    return register


def randn(*shape, dtype=torch.float32, grad=False, channels_last=False):
    x = torch.randn(*shape).to(dtype)
    if channels_last:
        x = x.contiguous(memory_format=torch.channels_last)
    return x.requires_grad_(grad)


def gelu_of_sum(x, bias):
    return F.gelu(x + bias)


def norm_of_sum(x, residual, weight, bias):
    return F.layer_norm(x + residual, x.shape[-1:], weight, bias)


def rms_norm(x, weight):
    wide = x.float()
    return weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def lstm_gates(gates, bias, cell):
    i, f, g, o = (gates + bias).chunk(4, 1)
    cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
    return o.sigmoid() * cell.tanh(), cell


def batch_norm_relu(x, mean, var, weight, bias):
    return F.relu(F.batch_norm(x, mean, var, weight, bias, training=True))


def batch_norm_inputs(grad=False, channels_last=False):
    x = randn(32, 64, 56, 56, grad=grad, channels_last=channels_last)
    return x, torch.zeros(64), torch.ones(64), randn(64, grad=grad), randn(64, grad=grad)


def flow_field(n, size):
    identity = F.affine_grid(torch.eye(2, 3).expand(n, 2, 3), (n, 1, size, size), False)
    return identity + 0.03 * torch.randn(n, size, size, 2)


@workload("pointwise")
def bias_gelu():
    return gelu_of_sum, (randn(2048, 3072), randn(3072))


@workload("pointwise")
def bias_gelu_bf16():
    return gelu_of_sum, (randn(2048, 3072, dtype=torch.bfloat16), randn(3072, dtype=torch.bfloat16))


@workload("pointwise")
def swiglu():
    return (lambda a, b: F.silu(a) * b), (randn(256, 4096), randn(256, 4096))


@workload("pointwise")
def lstm_cell():
    return lstm_gates, (randn(256, 4096), randn(4096), randn(256, 1024))


@workload("pointwise")
def adam_step():
    def step(p, g, m, v):
        m.lerp_(g, 0.1)
        v.mul_(0.999).addcmul_(g, g, value=0.001)
        p.addcdiv_(m, v.sqrt().add_(1e-8), value=-1e-3)
        return p

    n = 4_000_000
    return step, (randn(n), randn(n), randn(n), torch.rand(n) + 0.1)


@workload("pointwise")
def rotary_embedding():
    def rotate(q, cos, sin):
        return q * cos + torch.cat((-q[..., 32:], q[..., :32]), -1) * sin

    return rotate, (randn(4, 512, 12, 64).transpose(1, 2), randn(512, 64), randn(512, 64))


@workload("pointwise")
def box_iou():
    def iou(a, b):
        low = torch.maximum(a[:, None, :2], b[:, :2])
        high = torch.minimum(a[:, None, 2:], b[:, 2:])
        overlap = (high - low).clamp(min=0).prod(-1)
        area_a, area_b = (a[:, 2:] - a[:, :2]).prod(-1), (b[:, 2:] - b[:, :2]).prod(-1)
        return overlap / (area_a[:, None] + area_b - overlap)

    def boxes(n):
        corner = torch.rand(n, 2)
        return torch.cat((corner, corner + torch.rand(n, 2) + 0.1), 1)

    return iou, (boxes(1500), boxes(1000))


@workload("pointwise")
def residual_channels_last():
    x, skip = (randn(16, 64, 56, 56, channels_last=True) for _ in range(2))
    return (lambda x, s, b, skip: F.relu(x * s + b + skip)), (
        x,
        randn(64, 1, 1),
        randn(64, 1, 1),
        skip,
    )


@workload("pointwise")
def transposed_add():
    return (lambda x, y: y + 2 * x.t()), (randn(2048, 2048), randn(2048, 2048))


@workload("reduction")
def row_cosine():
    def cosine(x, y):
        return (x * y).sum(1) * torch.rsqrt((x * x).sum(1) * (y * y).sum(1))

    return cosine, (randn(4096, 1024), randn(4096, 1024))


@workload("reduction")
def column_moments():
    return (lambda x: torch.var_mean(x.relu(), 0)), (randn(16384, 512),)


@workload("reduction")
def logistic_loss():
    return F.binary_cross_entropy_with_logits, (randn(4_000_000), torch.rand(4_000_000))


@workload("reduction")
def nearest_centre():
    return (lambda x, c: (x[:, None] - c).square().sum(-1).amin(1)), (
        randn(8192, 16),
        randn(64, 16),
    )


@workload("normalization")
def masked_softmax():
    mask = torch.rand(8, 1, 1, 256) < 0.1
    return (lambda s, m: (s * 0.125).masked_fill(m, float("-inf")).softmax(-1)), (
        randn(8, 12, 256, 256),
        mask,
    )


@workload("normalization")
def add_layer_norm():
    return norm_of_sum, (randn(4096, 768), randn(4096, 768), randn(768), randn(768))


@workload("normalization")
def rms_norm_bf16():
    return rms_norm, (randn(1024, 4096, dtype=torch.bfloat16), randn(4096, dtype=torch.bfloat16))


@workload("normalization")
def batch_norm():
    return batch_norm_relu, batch_norm_inputs()


@workload("normalization")
def batch_norm_channels_last():
    return batch_norm_relu, batch_norm_inputs(channels_last=True)


@workload("normalization")
def group_norm_silu():
    return (lambda x, w, b: F.silu(F.group_norm(x, 32, w, b))), (
        randn(2, 320, 64, 64),
        randn(320),
        randn(320),
    )


@workload("training", kept=lambda results: results[1] != 0)
def dropout_add_layer_norm_step():
    def block(x, bias, residual, weight, shift):
        return norm_of_sum(F.dropout(x + bias, 0.1), residual, weight, shift)

    shapes = (4096, 768), (768,), (4096, 768), (768,), (768,)
    return block, tuple(randn(*shape, grad=True) for shape in shapes)


@workload("training", kept=lambda results: results[0] != 0)
def softmax_dropout_step():
    return (lambda s: F.dropout((s * 0.125).softmax(-1), 0.1)), (randn(8, 12, 128, 128, grad=True),)


@workload("training")
def bias_gelu_step():
    return gelu_of_sum, (randn(1024, 3072, grad=True), randn(3072, grad=True))


@workload("training")
def batch_norm_step():
    return batch_norm_relu, batch_norm_inputs(grad=True)


@workload("training")
def cross_entropy_step():
    return F.cross_entropy, (randn(512, 16384, grad=True), torch.randint(16384, (512,)))


@workload("sampling")
def warp_bilinear():
    return (lambda x, g: F.grid_sample(x, g, align_corners=False)), (
        randn(4, 16, 256, 256),
        flow_field(4, 256),
    )


@workload("sampling")
def warp_bicubic_step():
    def warp(x, grid):
        return F.grid_sample(x, grid, "bicubic", "border", align_corners=False)

    return warp, (randn(4, 8, 128, 128, grad=True), flow_field(4, 128).requires_grad_())


@workload("small")
def small_bias_gelu():
    return gelu_of_sum, (randn(8, 64), randn(64))


@workload("small")
def small_lstm_cell():
    return lstm_gates, (randn(1, 1024), randn(1024), randn(1, 256))


@workload("small")
def small_rms_norm():
    return rms_norm, (randn(1, 4096), randn(4096))


def hidden_states(model):
    return lambda tokens: model(tokens).last_hidden_state


@workload("model")
def bert():
    from transformers import BertConfig, BertModel

    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return hidden_states(BertModel(config).eval()), (torch.randint(30000, (4, 128)),)


@workload("model")
def llama():
    from transformers import LlamaConfig, LlamaModel

    config = LlamaConfig(
        vocab_size=8000,
        hidden_size=256,
        intermediate_size=704,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=4,
        use_cache=False,
    )
    return hidden_states(LlamaModel(config).eval()), (torch.randint(8000, (1, 32)),)


@workload("model")
def resnet18():
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(layer_type="basic", depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512])
    return hidden_states(ResNetModel(config).eval()), (randn(2, 3, 224, 224),)
