"""The consistency check."""

from typing import Any

from spotweld._explain.explainer import Explainer, Explanation
from spotweld._options import config
from spotweld.testing._compare import first_difference
from spotweld.testing._copies import named_arguments, tensors_held_by
from spotweld.testing._culprit import describe_culprit
from spotweld.testing._observe import Call
from spotweld.testing._subjects import subject_of


def check(program: Any, /, *args: Any, **kwargs: Any) -> Explanation:
    """Raises AssertionError if `program`, compiled, differs from eager on these arguments.

    It compares results, dtypes, strides, aliasing and writes, and the first and second derivatives
    by whatever requires a gradient. Values are judged against a run in float64. The arguments, the
    modules and the random generator are left as they were. Returns what the last call ran.
    """
    explainer = Explainer()
    with config(single_ops=True):
        subject = subject_of(program, explainer)
        call = Call(args, kwargs, tensors_held_by(subject.owner, named_arguments(args, kwargs)))

        def explained(*args: Any, **kwargs: Any) -> Any:
            explainer.explanation = Explanation()
            return subject.compiled(*args, **kwargs)

        if difference := first_difference(subject.eager, explained, call):
            culprit = describe_culprit(subject, call)
            raise AssertionError(f"Spotweld differs from eager: {difference}.\n{culprit}.")
    return explainer.explanation
