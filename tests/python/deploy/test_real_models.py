"""Published architectures and pretrained models, loaded by spotweld-run and built into objects."""

import sys

import pytest
import torch
from torch.export import Dim

from harness.architectures import MODELS
from harness.deployed import ROOT, assert_both_routes_agree, assert_near, run_natively

sys.path.append(str(ROOT / "bench"))
from networks import NETWORKS

pytestmark = [pytest.mark.long, pytest.mark.own_target]
ANY_TEXT = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


class Picking(torch.nn.Module):
    def __init__(self, model, result, **settings):
        super().__init__()
        self.model, self.result, self.settings = model, result, settings

    def forward(self, inputs):
        return self.model(**inputs, **self.settings)[self.result]


@pytest.mark.parametrize("name", NETWORKS)
def test_the_benchmarks_networks(name, tmp_path):
    model, inputs = NETWORKS[name][1]()
    shapes = [ANY_TEXT if name == "minilm_batch" else {1: Dim.DYNAMIC}]
    is_text = not inputs[0].is_floating_point()
    path = assert_both_routes_agree(
        model.eval(), tmp_path, inputs, tolerance=2e-4, dynamic_shapes=shapes if is_text else None
    )
    if is_text:
        x = torch.randint(999, (3 if name == "minilm_batch" else 1, 37))
        assert_near(list(run_natively(path, [x]).values()), model(x), 2e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_architectures(name, tmp_path):
    model, inputs = MODELS[name]()
    settings = {"use_cache": False} if hasattr(getattr(model, "config", 0), "use_cache") else {}
    model = Picking(model, "logits", **settings).eval()
    is_text = "input_ids" in inputs
    shapes = [dict.fromkeys(inputs, ANY_TEXT)] if is_text else None
    path = assert_both_routes_agree(model, tmp_path, [inputs], dynamic_shapes=shapes)
    if is_text:
        inputs = {key: x.repeat(2, 2)[:3, :17].clone() for key, x in inputs.items()}
        assert_near(list(run_natively(path, list(inputs.values())).values()), model(inputs))


def test_pretrained_minilm(tmp_path):
    import transformers

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModel.from_pretrained(name)
    first, second = (
        dict(tokenizer(texts, padding=True, return_tensors="pt"))
        for texts in (["A compiler.", "It fuses loops."], ["One", "two and three", "four " * 40])
    )
    shapes = dict.fromkeys(first, ANY_TEXT)
    path = assert_both_routes_agree(model, tmp_path, [], first, dynamic_shapes=shapes)
    got = run_natively(path, list(second.values()))
    assert list(got) == ["output.last_hidden_state", "output.pooler_output"]
    assert_near(list(got.values()), model(**second))


def test_pretrained_resnet(tmp_path):
    import timm

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    assert_both_routes_agree(model, tmp_path, [torch.randn(1, 3, 224, 224)])
