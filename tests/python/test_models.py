"""In real models, kernels run everything but matrix products, convolutions and attention."""

import pytest
import torch
import transformers

from agreement import assert_matches_eager

TEXT = {
    "vocab_size": 100,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
ATTENTION = ["linear", "scaled_dot_product_attention"]


def bert():
    model = transformers.BertModel(transformers.BertConfig(**TEXT))
    mask = torch.arange(11) < torch.tensor([[11], [7]])
    return model, (torch.randint(100, (2, 11)), mask.long()), ATTENTION


def llama():
    config = transformers.LlamaConfig(**TEXT, num_key_value_heads=2, use_cache=False)
    return transformers.LlamaModel(config), (torch.randint(100, (2, 11)),), ATTENTION


def resnet():
    config = transformers.ResNetConfig(
        layer_type="basic", embedding_size=8, depths=[1, 2], hidden_sizes=[8, 16]
    )
    return transformers.ResNetModel(config), (torch.randn(2, 3, 33, 33),), ["conv2d"]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("build", [bert, llama, resnet])
def test_model_is_wholly_fused(build, dynamic):
    model, args, library_ops = build()
    model.eval()
    with torch.no_grad():
        assert_matches_eager(
            lambda *args: model(*args).last_hidden_state,
            *args,
            fallbacks=library_ops,
            dynamic=dynamic,
            options={"single_ops": False},
            rtol=1e-4,
            atol=1e-5,
        )
