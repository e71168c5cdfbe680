"""Published architectures, in small configurations, against eager and a run in float64."""

import pytest
import torch

from harness.agreement import counting
from harness.architectures import MODELS
from harness.contractions import aten_kernels
from spotweld._explain.explainer import Explainer
from spotweld.testing._compare import references_for
from spotweld.testing._copies import tensors_held_by
from spotweld.testing._judge import Judge
from spotweld.testing._observe import Call, observe

pytestmark = pytest.mark.long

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
