"""In real models, kernels run everything."""

import pytest
import torch
import torch.nn.functional as F
import transformers

from harness.agreement import assert_matches_eager
from spotweld._explain.explainer import Explainer

TEXT = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


def bert():
    model = transformers.BertModel(transformers.BertConfig(**TEXT))
    mask = torch.arange(11) < torch.tensor([[11], [7]])
    return model, (torch.randint(100, (2, 11)), mask.long())


def llama():
    config = transformers.LlamaConfig(**TEXT, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaModel(config), (torch.randint(100, (2, 11)),)


def resnet():
    config = transformers.ResNetConfig(
        layer_type="basic", embedding_size=8, depths=[1, 2], hidden_sizes=[8, 16]
    )
    return transformers.ResNetModel(config), (torch.randn(2, 3, 33, 33),)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("build", [bert, llama, resnet])
def test_model_is_wholly_fused(build, dynamic):
    model, args = build()
    model.eval()
    with torch.no_grad():
        assert_matches_eager(
            lambda *args: model(*args).last_hidden_state,
            *args,
            dynamic=dynamic,
            options={"single_ops": False},
            rtol=1e-4,
            atol=1e-5,
        )


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    return model


@pytest.mark.parametrize("build", [bert, resnet])
def test_training_follows_eagers_losses(build):
    def losses(backend):
        torch.manual_seed(0)
        model, args = build()
        model = without_dropout(model).double().train()
        args = [x.double() if x.is_floating_point() else x for x in args]
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

        def loss_of(*args):
            return (model(*args).last_hidden_state.cos() - 0.9).square().mean()

        program = torch.compile(loss_of, backend=backend) if backend else loss_of
        curve = []
        for _ in range(50):
            optimizer.zero_grad()
            curve.append(program(*args))
            curve[-1].backward()
            optimizer.step()
        return torch.stack(curve).detach(), model.state_dict()

    explainer = Explainer()
    got, want = losses(explainer), losses(None)
    torch.testing.assert_close(got, want, rtol=1e-6, atol=1e-7)
    assert want[0][-1] < want[0][0] * 0.9
    assert not explainer.explanation.fallbacks


@pytest.mark.parametrize("masking", ["causal", "bool", "additive"])
def test_attention_with_dropout_runs_wholly_in_kernels(masking):
    query, key = (torch.randn(2, 3, 20, 8, dtype=torch.float64, requires_grad=True) for _ in "qk")
    visible = torch.rand(20, 20) < 0.7
    visible[3] = False
    options = {
        "causal": {"is_causal": True, "scale": 0.5},
        "bool": {"attn_mask": visible},
        "additive": {"attn_mask": torch.randn(2, 1, 1, 20, dtype=torch.float64)},
    }[masking]

    def weights(query, key, p):
        values = torch.eye(20, dtype=torch.float64)
        return F.scaled_dot_product_attention(query, key, values, dropout_p=p, **options)

    explainer = Explainer()
    got = torch.compile(weights, backend=explainer, dynamic=False)(query, key, 0.25)
    undropped = weights(query, key, 0.0)
    want = undropped * (got != 0) / 0.75
    torch.testing.assert_close(got, want)
    assert 0.7 < got.count_nonzero() / undropped.count_nonzero() < 0.8
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), (query, key)) for y in (got, want))
    )
    assert explainer.explanation.kernels and not explainer.explanation.fallbacks
