"""Published architectures, in small configurations. Each builder gives a model and its inputs."""

import functools

import torch
import torch.nn.functional as F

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
