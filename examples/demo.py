"""Embeds sentences with a compiled transformer, then times a few typical fusions against eager."""

import statistics
import time

import torch
import torch.nn.functional as F
import transformers

import spotweld

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A fusing compiler turns many small operations into one loop.",
    "Kernel fusion merges a chain of tensor ops into a single pass over memory.",
    "The cat fell asleep on the warm windowsill.",
    "Spot welding joins sheets of metal with an electric current.",
]


def load_encoder():
    """The model, its inputs, and whether its weights are the trained ones."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModel.from_pretrained(MODEL)
    except OSError:
        print("It cannot be downloaded: using the same architecture with random weights.")
        config = transformers.BertConfig(
            hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
        )
        tokens = torch.randint(config.vocab_size, (len(SENTENCES), 16))
        return transformers.BertModel(config).eval(), (tokens, torch.ones_like(tokens)), False
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return model.eval(), (batch["input_ids"], batch["attention_mask"]), True


def median_seconds(programs, args):
    """The programs take turns, so that a busy machine slows them alike."""
    samples = [[] for _ in programs]
    for _ in range(7):
        for program, times in zip(programs, samples, strict=True):
            program(*args)
            count, start = 0, time.perf_counter()
            while (spent := time.perf_counter() - start) < 0.05:
                program(*args)
                count += 1
            times.append(spent / count)
    return [statistics.median(times) for times in samples]


def compare(name, program, *args):
    """Compiles, checks the result against eager, prints the timings and returns the result."""
    compiled = torch.compile(program, backend="spotweld")
    before, start = spotweld.stats(), time.perf_counter()
    result = compiled(*args)
    first_call = time.perf_counter() - start
    grown = {counter: count - before[counter] for counter, count in spotweld.stats().items()}
    torch.testing.assert_close(result, program(*args), rtol=1e-4, atol=1e-4)
    eager, fused = median_seconds((program, compiled), args)
    print(
        f"{name}: matches eager\n"
        f"  first call {first_call:.2f} s, of which {grown['compile_nanoseconds'] / 1e9:.2f} s"
        f" made machine code (kernels: {grown['compiled']})\n"
        f"  eager {eager * 1e3:.2f} ms, Spotweld {fused * 1e3:.2f} ms: {eager / fused:.2f}x"
    )
    return result


def show_model():
    print(f"Loading {MODEL}")
    model, inputs, trained = load_encoder()

    def embed(tokens, mask):
        states = model(tokens, mask).last_hidden_state
        weights = mask[..., None].to(states.dtype)
        return F.normalize((states * weights).sum(1) / weights.sum(1))

    embeddings = compare("sentence embeddings", embed, *inputs)
    print(f"\n{spotweld.explain(embed, *inputs)}\n")
    if trained:
        print(f"Similarity to {SENTENCES[0]!r}")
        for sentence, score in zip(SENTENCES[1:], embeddings[1:] @ embeddings[0], strict=True):
            print(f"  {score:5.2f}  {sentence}")
        print()


def bias_gelu(x, bias):
    return F.gelu(x + bias)


def add_layer_norm(x, residual, weight, bias):
    return F.layer_norm(x + residual, x.shape[-1:], weight, bias)


def masked_softmax(scores, mask):
    return (scores * 0.125).masked_fill(mask, -torch.inf).softmax(-1)


def show_fusions():
    randn = torch.randn
    for program, args in (
        (bias_gelu, (randn(2048, 3072), randn(3072))),
        (add_layer_norm, (randn(4096, 768), randn(4096, 768), randn(768), randn(768))),
        (masked_softmax, (randn(8, 12, 256, 256), torch.rand(8, 1, 1, 256) < 0.1)),
    ):
        compare(program.__name__, program, *args)
        for kernel in spotweld.explain(program, *args).kernels:
            print(f"  fused ({kernel.schedule}): {', '.join(kernel.ops)}")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        show_model()
        show_fusions()
