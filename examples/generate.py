"""Generates text from a saved compilation, so that it starts without waiting for Dynamo.

    generate.py "Once upon a time"

The first run compiles the model, and saves that in the folder that --saved names.
"""

import argparse
import pathlib
import time

import torch
import transformers

import spotweld

OPTIONS = {"freeze": True, "quantize": "int8"}


def step(model, ids, past):
    """The next token, and the keys and values of each layer."""
    cache = transformers.DynamicCache(past)
    logits = model(ids, past_key_values=cache, logits_to_keep=1).logits
    return logits.argmax(-1), [(layer.keys, layer.values) for layer in cache.layers]


def save(model, folder):
    """One graph reads any prompt of several tokens, and another makes a token from any cache."""
    ids = torch.ones(1, 9, dtype=torch.long)
    token, past = step(model, ids, None)
    torch._dynamo.mark_dynamic(ids, 1)
    for tensor in (x for layer in past for x in layer):
        torch._dynamo.mark_dynamic(tensor, 2)
    folder.mkdir(exist_ok=True)
    for name, inputs in {"prompt": (ids, None), "token": (token, past)}.items():
        compiled = spotweld.compile(step, options=OPTIONS)
        compiled.aot_compile(((model, *inputs), {})).save_compiled_function(str(folder / name))


def load(path):
    with open(path, "rb") as file:
        return torch.compiler.load_compiled_function(file, f_globals=globals())


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", nargs="+", help="each has two tokens or more")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--saved", type=pathlib.Path, default="saved")
    parser.add_argument("--tokens", type=int, default=24)
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    if not (args.saved / "token").exists():
        save(model, args.saved)

    start = time.perf_counter()
    read_prompt, make_token = load(args.saved / "prompt"), None
    for prompt in args.prompts:
        token, past = read_prompt(model, tokenizer(prompt, return_tensors="pt").input_ids, None)
        print(f"[{time.perf_counter() - start:.2f} s] {prompt}", end="")
        for _ in range(args.tokens):
            print(tokenizer.decode(token[0]), end="", flush=True)
            make_token = make_token or load(args.saved / "token")
            token, past = make_token(model, token, past)
        print()
        start = time.perf_counter()


if __name__ == "__main__":
    main()
