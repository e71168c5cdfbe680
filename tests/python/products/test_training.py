"""Whole training steps: attention's gradients, and a backward pass that is cut into sections."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import spotweld
from harness.contractions import aten_kernels, each
from harness.gradients import leaf

pytestmark = pytest.mark.own_target


def compiled(program):
    return torch.compile(program, backend="spotweld", options={"strict": True})


def attend(**settings):
    return lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, **settings)


@each(
    {
        "plain": attend(),
        "causal": attend(is_causal=True),
        "learned mask": F.scaled_dot_product_attention,
        "grouped": lambda q, k, v, mask: attend(enable_gqa=True)(q, k[:, :1], v[:, :1], mask),
        "dropout": attend(dropout_p=0.3),
    }
)
def test_attention_has_first_and_second_derivatives(case):
    program = compiled(case)

    def seeded(*args):
        torch.manual_seed(0)
        return program(*args)

    args = leaf(2, 2, 9, 8), leaf(2, 2, 11, 8), leaf(2, 2, 11, 8), leaf(9, 11)
    assert torch.autograd.gradcheck(seeded, args, fast_mode=True)
    assert torch.autograd.gradgradcheck(seeded, args, fast_mode=True)
    cotangent = torch.ones(2, 2, 9, 8).double()
    ran = aten_kernels(lambda: torch.autograd.grad(program(*args), args[:3], cotangent))
    assert ran <= {"random_", "randint"}  # For the seed.


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_attention_saves_no_scores(dropout):
    q, k, v = (leaf(2, 4, 256, 16, dtype=torch.float32) for _ in range(3))
    y = compiled(attend(dropout_p=dropout))(q, k, v, None)
    assert 0 < sum(x.nbytes for x in y.grad_fn.saved_tensors) <= 4 * q.nbytes


def masked(features):
    """Eager has no fused kernel for values with fewer features than the keys."""

    def function(x, mask):
        tokens = x[None] * 2
        return F.scaled_dot_product_attention(tokens, tokens, tokens[..., :features], mask)

    return function


@each(
    {
        "matmul": (lambda w, x: x.transpose(0, 1) @ w[0], torch.randn(4, 5, 6)),
        "linear": (lambda w, x: F.linear(x.transpose(0, 1), w[0]), torch.randn(4, 5, 8)),
        "uneven padding": (lambda w, x: F.conv1d(x, w, padding="same"), torch.randn(2, 6, 20)),
        "cosine": (F.cosine_similarity, torch.randn(4, 6, 8)),
        "boolean mask": (masked(8), torch.ones(6, 6, dtype=torch.bool).tril()),
        "mask, unfused in eager": (masked(5), torch.randn(6, 6)),
    }
)
@pytest.mark.filterwarnings("ignore:Using padding")
def test_what_eager_copies_may_be_overwritten_before_the_backward_pass(case):
    function, operand = case
    weight = leaf(4, 6, 8, dtype=torch.float32)

    def gradient(program):
        x = operand.clone()
        y = program(weight, x)
        x.fill_(1)
        return torch.autograd.grad(y.sin().sum(), weight)

    torch.testing.assert_close(
        gradient(compiled(function)), gradient(function), rtol=1e-4, atol=1e-4
    )


def test_a_selective_checkpoint_around_compiled_code():
    def function(x, w):
        return ((x @ w).tanh() @ w.T).sin()

    keep_products = functools.partial(
        create_selective_checkpoint_contexts, [torch.ops.aten.mm.default]
    )
    args = leaf(40, 40), leaf(40, 40)
    y = checkpoint(
        torch.compile(function, backend="spotweld"),
        *args,
        use_reentrant=False,
        context_fn=keep_products,
    )
    torch.testing.assert_close(
        torch.autograd.grad(y.sum(), args), torch.autograd.grad(function(*args).sum(), args)
    )


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up = nn.LayerNorm(width), nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Skipping(nn.Module):
    """Its first activation is used again at the end, and it returns one from the middle."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Residual(32) for _ in range(6))

    def forward(self, x):
        states = [x]
        for block in self.blocks:
            states.append(block(states[-1]))
        return states[-1] * states[1], states[3]


def test_a_deep_backward_pass_runs_in_sections():
    model, x = Skipping().double(), leaf(6000, 32)
    program, events = compiled(model), []
    for number, block in enumerate(model.blocks):
        block.up.weight.register_post_accumulate_grad_hook(
            lambda _, number=number: events.append((number, spotweld.stats()["launched"]))
        )
    program(x)[0].sum().backward()
    numbers, launches = zip(*events, strict=True)
    # The last layers' gradients are ready while kernels of earlier layers are still to run.
    assert numbers[0] >= 4 and len(set(launches)) >= 4


def test_sections_keep_eagers_gradients_to_the_second_order():
    model, x = Skipping().double(), leaf(6000, 32)

    def derivatives(program):
        last, middle = program(x)
        (early,) = torch.autograd.grad(middle.sin().sum(), x, retain_graph=True)
        first = torch.autograd.grad(last.sin().sum(), (x, middle), create_graph=True)
        return early, first, torch.autograd.grad(first[0].square().sum(), [*model.parameters()])

    torch.testing.assert_close(derivatives(compiled(model)), derivatives(model))


def test_fifty_steps_of_a_convolution_and_a_transformer_follow_eager():
    ours = nn.Sequential(
        *(nn.Conv1d(3, 32, 3, 2, 1), nn.BatchNorm1d(32), nn.SiLU()),
        nn.TransformerEncoderLayer(16, 2, 64, dropout=0, activation="gelu", batch_first=True),
    )
    theirs, x, target = copy.deepcopy(ours), torch.randn(8, 3, 32), torch.randn(8, 32, 16)

    def losses(model, program):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(50):
            optimizer.zero_grad()
            loss = F.mse_loss(program(x), target)
            loss.backward()
            optimizer.step()
            yield loss.item()

    program = compiled(ours)
    assert [*losses(ours, program)] == pytest.approx([*losses(theirs, theirs)], rel=1e-4)
    assert not aten_kernels(lambda: program(x).backward(target)) - {"add_", "copy_"}
