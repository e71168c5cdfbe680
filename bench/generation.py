#!/usr/bin/env python3
"""Time pretrained SmolLM2-135M, and measure what quantising costs in accuracy.

generation.py tokens [formats]      a token of Hugging Face's `generate`, beside eager's in f32,
                                    one reading of the weights and the cache, and llama.cpp's
generation.py perplexity [formats]  on Python's language reference, as a multiple of f32's
generation.py encoders              bert_base in int8 beside ONNX Runtime's dynamic int8, and the
                                    cosines of MiniLM's embeddings with those in f32

llama.cpp is timed if llama-bench is on the PATH, as after `micromamba install llama.cpp`.
"""

import argparse
import itertools
import json
import math
import pathlib
import shutil
import statistics
import subprocess
import tempfile
import time
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
import transformers

import engines
import spotweld
from networks import NETWORKS

MODEL, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "sentence-transformers/all-MiniLM-L6-v2"
PROMPT, CONTEXTS, TOKENS, ROUNDS = 256, (32, 2000), 20, 3
TEXT = "\n".join(topics.values())
# The dtype, the option quantize, the bytes of a weight with its share of a scale, and llama.cpp's.
FORMATS = {
    "f32": (torch.float32, None, 4, "F32"),
    "bf16": (torch.bfloat16, None, 2, "F16"),
    "int8": (torch.float32, "int8", 1 + 4 / 64, "Q8_0"),
    "int4": (torch.float32, "int4", 0.5 + 4 / 32, "Q4_0"),
}


def pretrained(dtype=torch.float32):
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=dtype).eval()


def compiled(name):
    dtype, quantize, *_ = FORMATS[name]
    model, options = pretrained(dtype), {"freeze": True, "quantize": quantize}
    model.forward = spotweld.compile(model.forward, options=options)
    return model


def text_ids(count):
    return transformers.AutoTokenizer.from_pretrained(MODEL)(
        TEXT, return_tensors="pt", truncation=True, max_length=count
    ).input_ids


class Stopwatch(list):
    def put(self, _):
        self.append(time.perf_counter())

    def end(self):
        pass


def generate(model, ids, count):
    """The tokens, and the seconds that each took."""
    tokens = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        min_new_tokens=count,
        max_new_tokens=count,
        streamer=(times := Stopwatch()),
    )
    return tokens, [b - a for a, b in itertools.pairwise(times)]


def seconds_of(model, ids, contexts):
    figures = {"prompt": generate(model, ids[:, :PROMPT], 1)[1][0]}
    for context in contexts:
        figures[context] = statistics.median(generate(model, ids[:, :context], TOKENS)[1][1:])
    return figures


def seconds_to_read(model, name):
    dtype, _, weight_bytes, _ = FORMATS[name]
    config, figures = model.config, {}
    cached = 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim
    read = spotweld.compile(lambda x: x.amax(), options={"single_ops": True})
    for context in CONTEXTS:
        size = model.num_parameters() * weight_bytes + context * cached * dtype.itemsize
        memory = torch.ones(int(size) // 4)
        figures[context] = engines.median_seconds({0: lambda x=memory: read(x)})[0]
    return figures


def write_gguf(model, path):
    """Without a vocabulary, or llama.cpp's order of rotary features. Neither affects its time."""
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        writer.add_tensor(names.get_name(name, (".weight",)), weight.detach().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def seconds_of_llama(path):
    def run(*words):
        command = ["llama-bench", "-m", path, "-t", torch.get_num_threads(), "-o", "json", *words]
        done = subprocess.run(list(map(str, command)), capture_output=True, check=True)
        return json.loads(done.stdout)

    # It keeps the better of its two kinds of attention.
    flags = "-fa", "0,1", "-r", 2
    figures = {"prompt": min(x["avg_ns"] for x in run("-p", PROMPT, "-n", 0, *flags)) / 1e9}
    rows = run("-p", 0, "-n", TOKENS, "-d", CONTEXTS[0], *flags)
    return figures | {CONTEXTS[0]: min(x["avg_ns"] for x in rows) / TOKENS / 1e9}


def tokens(formats, folder):
    eager, ids = pretrained(), text_ids(max(CONTEXTS))
    if has_llama := shutil.which("llama-bench") is not None:
        write_gguf(eager, folder / "exact.gguf")
        subprocess.run(["llama-bench", "--list-devices"], check=True)
    for name in formats:
        torch.compiler.reset()
        model, path = compiled(name), folder / "rounded.gguf"
        got, _ = generate(model, ids[:, :32], TOKENS)
        assert name != "f32" or torch.equal(got, generate(eager, ids[:, :32], TOKENS)[0])
        seconds_of(model, ids, ())
        sides = {
            "spotweld": lambda model=model: seconds_of(model, ids, CONTEXTS),
            "read": lambda name=name: seconds_to_read(eager, name),
            "eager f32": lambda: seconds_of(eager, ids, CONTEXTS[:1]),
        }
        if has_llama:
            convert = ["llama-quantize", folder / "exact.gguf", path, FORMATS[name][3]]
            subprocess.run(convert, capture_output=True, check=True)
            sides["llama.cpp"] = lambda path=path: seconds_of_llama(path)
        rounds = [{side: call() for side, call in sides.items()} for _ in range(ROUNDS)]
        for case in ("prompt", *CONTEXTS):
            times = (
                f"  {side} {statistics.median(x[side][case] for x in rounds) * 1e3:.3g}"
                for side in sides
                if case in rounds[0][side]
            )
            print(f"{name:5}{case:>7}  ms:", *times, flush=True)


def perplexity(formats, _):
    windows = text_ids(8192).view(-1, 1, 512)

    def of(model):
        losses = [
            F.cross_entropy(model(x, use_cache=False).logits[0, :-1].float(), x[0, 1:])
            for x in windows
        ]
        return math.exp(torch.stack(losses).mean())

    exact = of(pretrained())
    for name in formats:
        torch.compiler.reset()
        ours = of(compiled(name))
        print(f"{name:5} perplexity {ours:.3f}, {ours / exact:.4f} times eager's", flush=True)


def encoders(_, folder):
    from onnxruntime.quantization import quantize_dynamic

    options = {"freeze": True, "quantize": "int8"}
    model, inputs = NETWORKS["bert_base"][1]()
    exact = pathlib.Path(engines.onnx_file(model.eval(), inputs, folder))
    quantize_dynamic(exact, folder / "rounded.onnx")
    (folder / "rounded.onnx").replace(exact)
    calls = {
        engine: engines.prepare(engine, model, inputs, folder, options)
        for engine in ("spotweld", "spotweld.jit", "onnxruntime")
    }
    want = model(*inputs)
    errors = {x: (torch.as_tensor(call()) - want).norm() / want.norm() for x, call in calls.items()}
    for engine, seconds in engines.median_seconds(calls).items():
        print(f"bert_base {engine:13}{seconds * 1e3:6.1f} ms, error {errors[engine]:.3f}")

    sentences = [" ".join(x.split()) for x in TEXT.split("\n\n") if len(x) > 80][:256]
    batch = transformers.AutoTokenizer.from_pretrained(ENCODER)(
        sentences, padding=True, truncation=True, max_length=64, return_tensors="pt"
    )
    model = transformers.AutoModel.from_pretrained(ENCODER).eval()
    exact, rounded = (
        (side(**batch).last_hidden_state * batch.attention_mask[..., None]).sum(1)
        for side in (model, spotweld.compile(model, options=options))
    )
    cosines = F.cosine_similarity(exact, rounded)
    print(f"MiniLM's cosines: mean {cosines.mean():.5f}, least {cosines.min():.5f}")


MEASURES = {
    "tokens": (tokens, list(FORMATS)),
    "perplexity": (perplexity, ["int8", "int4"]),
    "encoders": (encoders, []),
}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("measure", nargs="?", choices=MEASURES)
    parser.add_argument("formats", nargs="*", help=", ".join(FORMATS))
    args = parser.parse_args()
    if unknown := set(args.formats) - set(FORMATS):
        parser.error(f"no such format: {', '.join(sorted(unknown))}")
    for measure, usual in [MEASURES[args.measure]] if args.measure else MEASURES.values():
        with tempfile.TemporaryDirectory() as folder:
            measure(args.formats or usual, pathlib.Path(folder))


if __name__ == "__main__":
    main()
