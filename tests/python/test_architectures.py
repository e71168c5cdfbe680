"""Published architectures, in small configurations, against eager and a run in float64."""

import functools

import pytest
import torch
import torch.nn.functional as F

from harness.agreement import counting
from harness.contractions import aten_kernels
from spotweld._explain.explainer import Explainer
from spotweld.testing._compare import references_for
from spotweld.testing._copies import tensors_held_by
from spotweld.testing._judge import Judge
from spotweld.testing._observe import Call, observe

pytestmark = pytest.mark.long

WIDTHS = {"hidden_size": 32, "intermediate_size": 48}
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {"vocab_size": 100, **WIDTHS, **LAYERS}
DECODER = {**TEXT, "num_key_value_heads": 2, "head_dim": 8}
ENDS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TWO_STACKS = {"vocab_size": 100, "d_model": 32, "decoder_start_token_id": 1, **ENDS} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 4, "ffn_dim": 48}.items()
}


def from_transformers(name, **settings):
    import transformers

    kind = getattr(transformers, name)
    config = kind.config_class(**settings)
    # Kernels draw other numbers than eager does. test_models.py has dropout.
    for setting, value in config.to_dict().items():
        if "drop" in setting and isinstance(value, float):
            setattr(config, setting, 0.0)
    return kind(config)


def tokens():
    mask = torch.arange(11) >= torch.tensor([[0], [3]])
    return {"input_ids": torch.randint(3, 100, (2, 11)) * mask, "attention_mask": mask.long()}


def labelled(inputs, *sizes, classes=100):
    return inputs | {"labels": torch.randint(classes, sizes)}


def text(name, **settings):
    return lambda: (from_transformers(name, **settings), labelled(tokens(), 2, 11))


def vit():
    model = from_transformers("ViTForImageClassification", **WIDTHS, **LAYERS, image_size=48)
    return model, labelled({"pixel_values": torch.randn(2, 3, 48, 48)}, 2, classes=2)


def segformer():
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "strides": [4, 2]}
    stages |= {"patch_sizes": [7, 3], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]}
    model = from_transformers(
        "SegformerForSemanticSegmentation", num_encoder_blocks=2, decoder_hidden_size=8, **stages
    )
    return model, labelled({"pixel_values": torch.randn(2, 3, 32, 32)}, 2, 32, 32, classes=2)


def whisper():
    model = from_transformers(
        "WhisperForConditionalGeneration",
        **TWO_STACKS,
        num_mel_bins=8,
        max_source_positions=15,
        begin_suppress_tokens=None,
    )
    return model, labelled({"input_features": torch.randn(2, 8, 30)}, 2, 7)


def wav2vec2():
    model = from_transformers(
        "Wav2Vec2ForSequenceClassification",
        **TEXT,
        conv_dim=[8, 8],
        conv_stride=[5, 2],
        conv_kernel=[10, 3],
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        mask_time_prob=0.0,
    )
    return model, labelled({"input_values": torch.randn(2, 400)}, 2, classes=2)


class Classifier(torch.nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body

    def forward(self, images, labels):
        logits = self.body(images)
        return {"loss": F.cross_entropy(logits, labels), "logits": logits}


def classifier(body, side):
    return Classifier(body), labelled({"images": torch.randn(4, 3, side, side)}, 4, classes=10)


def from_timm(name, side, **settings):
    import timm

    return classifier(timm.create_model(name, num_classes=10, **settings), side)


def from_torchvision(name, **settings):
    import torchvision

    return classifier(torchvision.models.get_model(name, num_classes=10, **settings), 64)


MODELS = {
    "bert": text("BertForMaskedLM", **TEXT),
    "deberta": text("DebertaV2ForMaskedLM", **TEXT, relative_attention=True, pos_att_type=["c2p"]),
    "gpt2": text("GPT2LMHeadModel", vocab_size=100, n_embd=32, n_layer=2, n_head=4, **ENDS),
    "llama": text("LlamaForCausalLM", **DECODER, **ENDS),
    "gemma2": text("Gemma2ForCausalLM", **DECODER, **ENDS, sliding_window=8),
    "t5": text(
        "T5ForConditionalGeneration",
        vocab_size=100,
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=1,
        decoder_start_token_id=0,
    ),
    "bart": text("BartForConditionalGeneration", **TWO_STACKS),
    "vit": vit,
    "segformer": segformer,
    "convnext": functools.partial(
        from_timm, "convnextv2_atto", 64, depths=[1, 1, 1, 1], dims=[8, 8, 16, 16]
    ),
    "swin": functools.partial(
        from_timm,
        "swin_tiny_patch4_window7_224",
        32,
        img_size=32,
        window_size=4,
        embed_dim=8,
        drop_path_rate=0.0,
        depths=[2, 1],
        num_heads=[2, 2],
    ),
    "efficientnet": functools.partial(from_timm, "test_efficientnet", 64),
    "resnet": functools.partial(from_torchvision, "resnet18"),
    "mobilenet": functools.partial(from_torchvision, "mobilenet_v3_small", dropout=0.0),
    "whisper": whisper,
    "wav2vec2": wav2vec2,
}
# What may run in PyTorch, and only where it needs a gradient.
LEFT_IN_TRAINING = {"scaled_dot_product_attention"}


def assert_fused(explainer, counts, trains=False):
    left = {x.op: x.reason for x in explainer.explanation.fallbacks}
    assert set(left) <= (LEFT_IN_TRAINING if trains else set()), left
    assert explainer.explanation.kernels and not counts["fallbacks"]


@pytest.mark.parametrize("trains", [False, True], ids=["inference", "training"])
@pytest.mark.parametrize("name", MODELS)
def test_results_gradients_and_buffers_are_eagers(name, trains):
    model, inputs = MODELS[name]()
    model.train(trains)

    def program(**inputs):
        results = model(**inputs)
        return results["loss" if trains else "logits"]

    explainer, call = Explainer(), Call((), inputs, tensors_held_by(model, {}))
    compiled = torch.compile(program, backend=explainer, dynamic=False)
    with counting() as counts:
        got = observe(compiled, call, int(trains))
    eager, exact = references_for(program, call, int(trains), None)
    assert exact is not None
    assert next(Judge(eager, exact, 0).differences(got), None) is None
    assert_fused(explainer, counts, trains)
    if trains:
        assert isinstance(eager.derivatives[0], dict)
        assert counts["launched"] > len(explainer.explanation.kernels), "no kernel ran backward"
    else:
        with torch.no_grad():
            compiled(**inputs)  # Tracing runs ops too.
            assert not aten_kernels(lambda: compiled(**inputs))


def assert_generates_alike(model, inputs, **settings):
    def generate():
        with torch.no_grad():
            return model.generate(
                **inputs,
                **settings,
                do_sample=False,
                use_cache=True,
                min_new_tokens=12,
                max_new_tokens=12,
                output_logits=True,
                return_dict_in_generate=True,
            )

    want, explainer = generate(), Explainer()
    model.forward = torch.compile(model.forward, backend=explainer)
    with counting() as counts:
        got = generate()
    assert torch.equal(got.sequences, want.sequences)
    # A small random model repeats itself, so its tokens alone would say little.
    torch.testing.assert_close(got.logits, want.logits, rtol=1e-4, atol=1e-4)
    assert got.past_key_values.get_seq_length() >= 12
    assert_fused(explainer, counts)
    assert len(explainer.explanation.kernels) > 12 * 4, "later steps ran in eager"


@pytest.mark.parametrize("name", ["gpt2", "llama", "gemma2", "t5", "whisper"])
def test_greedy_generation_with_a_cache_gives_eagers_tokens(name):
    model, inputs = MODELS[name]()
    del inputs["labels"]
    assert_generates_alike(model.eval(), inputs)


def test_a_pretrained_model_writes_eagers_text():
    import transformers

    name = "distilbert/distilgpt2"
    prompt = transformers.AutoTokenizer.from_pretrained(name)("A compiler is", return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    assert_generates_alike(model, dict(prompt))
