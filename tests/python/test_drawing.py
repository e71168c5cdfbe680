"""The picture from `explain`. tests/cpp/drawing has its folds, lanes and escaping."""

import gc
import pickle
import weakref
from xml.etree import ElementTree

import pytest
import torch

import spotweld
from harness.agreement import in_pytorch
from harness.scripting import script


def texts_of(program, *args):
    explanation = spotweld.explain(program, *args)
    assert explanation._repr_svg_() == explanation.svg
    picture = ElementTree.fromstring(explanation.svg)
    return [x.text for x in picture.iter("{http://www.w3.org/2000/svg}text")]


def around_a_product(x: torch.Tensor, w: torch.Tensor):
    hidden = (x + 1).relu()
    return (hidden @ w + hidden).tanh()


@pytest.mark.parametrize("front_end", [lambda f: f, script], ids=["compile", "jit"])
def test_steps_shapes_savings_and_reasons(front_end):
    with spotweld.config(**in_pytorch("matmul")):
        texts = texts_of(front_end(around_a_product), torch.randn(25, 10), torch.randn(10, 10))
    # Each kernel saves writing and reading 1000 bytes.
    assert texts[0] == "2 kernels, saving 4.0 kB of memory traffic; 1 op left to PyTorch"
    assert " | ".join(texts[1:]) == (
        "inputs | w: f32[10, 10] | x: f32[25, 10]"
        " | pointwise kernel | saves 2.0 kB | add | relu"
        " | f32[25, 10] | PyTorch runs matmul; needed after a PyTorch op"
        " | matmul | the option decompose keeps matmul whole | f32[25, 10]"
        " | pointwise kernel | saves 2.0 kB | add | tanh | f32[25, 10] | returned | outputs"
    )


@pytest.mark.parametrize("front_end", [lambda f: f, script], ids=["compile", "jit"])
def test_a_product_is_drawn_with_its_epilogue(front_end):
    texts = texts_of(front_end(around_a_product), torch.randn(25, 10), torch.randn(10, 10))
    # The second kernel saves writing and reading two tensors, and a second read of `hidden`.
    assert texts[0] == "2 kernels, saving 7.0 kB of memory traffic; 0 ops left to PyTorch"
    assert "tiles kernel | saves 5.0 kB | matmul | add | tanh" in " | ".join(texts)


@pytest.mark.parametrize(
    ("program", "saved"),
    [
        (lambda x: x.exp().t().neg(), 2),  # The view costs nothing either way.
        (lambda x: x.exp() * x, 3),  # And x is read once, not twice.
        (lambda x: ((y := x.exp()), y.neg()), 1),  # y is stored anyway.
        (lambda x: x.exp().sum(1), 2),
        (lambda x: x.softmax(1), 0),  # What one op keeps to itself does not count.
    ],
)
def test_saved_bytes_are_the_traffic_of_separate_ops(program, saved):
    x = torch.randn(40, 24)
    (kernel,) = spotweld.explain(program, x).kernels
    assert kernel.saved_bytes == saved * x.nbytes


def shift_in_place(x):
    x[1:] = x[:-1] * 2


@pytest.mark.parametrize(
    ("program", "shape", "reason"),
    [
        (lambda x: x / x.sum(), (1 << 20,), "partial results of a long reduction"),
        (lambda x: x - x.sum(0) - x.sum(1, True), (40, 24), "a reduction must finish first"),
        (lambda x: x.index_add(0, x.argmax(0).view(1), x[:1]), (9,), "a scatter adds to it"),
        (lambda x: torch.cat([x + i for i in range(9)]).softmax(0), (64,), "piece by piece"),
        (shift_in_place, (64,), "old values were still needed"),
        (shift_in_place, (64,), "written in place"),
    ],
)
def test_why_two_kernels_are_apart(program, shape, reason):
    assert any(reason in text for text in texts_of(program, torch.randn(shape)))


def test_a_graph_break_and_what_crosses_it():
    def broken(x):
        y = (x + 1).sin()
        torch._dynamo.graph_break()
        return (y * 2).cos()

    texts = texts_of(broken, torch.randn(8))
    assert texts.index("crosses a graph break") < texts.index("graph break") < texts.index("cos")


@pytest.mark.parametrize(
    ("options", "step"),
    [({"enabled": False}, "sin, add"), ({"interpret": True}, "Spotweld's interpreter")],
)
def test_work_without_kernels_is_drawn_too(options, step):
    with spotweld.config(**options):
        texts = texts_of(lambda x: x.sin() + 1, torch.randn(8))
    assert step in texts and "graph break" not in texts


def test_layers_are_drawn_once_with_their_weights():
    def layer():
        return torch.nn.Sequential(torch.nn.Linear(10, 10, False), torch.nn.Tanh(), torch.nn.SiLU())

    with torch.no_grad():
        texts = texts_of(torch.nn.Sequential(*(layer() for _ in range(5))), torch.randn(3, 10))
    assert texts[0].startswith("5 kernels") and "repeats 5 times" in texts
    assert texts.count("tanh") == texts.count("400 B of weights") == 1


def test_users_names_stay_text():
    name = '</text><script>&"\x01'
    texts = texts_of(lambda table: table[name].sin() + 1, {name: torch.ones(2)})
    assert f"table[{name!r}]: f32[2]" in texts


def test_inputs_without_names_are_numbered():
    class Box:
        def __init__(self, x):
            self.x = x

    torch.utils._pytree.register_pytree_node(Box, lambda b: ([b.x], None), lambda x, _: Box(*x))
    assert "input 0: f32[2]" in texts_of(lambda box: box.x.sin() + 1, Box(torch.ones(2)))


def test_sparse_tensors_are_followed_too():
    texts = texts_of(script(through_sparse), torch.eye(3))
    assert texts.index("to_sparse") < texts.index("to_dense") < texts.index("exp")
    assert not any("weights" in text for text in texts)


def through_sparse(x: torch.Tensor):
    return (x.to_sparse().to_dense() + 1).exp()


def test_an_explanation_holds_no_tensor_and_can_be_pickled():
    made = []

    def program(x):
        y = x.sin() + 1
        torch._dynamo.disable(lambda: made.append(weakref.ref(y)))()
        return y.cos() * 2

    explanation = spotweld.explain(program, torch.ones(4))
    gc.collect()
    assert made[0]() is None
    assert pickle.loads(pickle.dumps(explanation)).svg == explanation.svg != ""
