"""`spotweld build`, which reads the model natively, and so needs no PyTorch."""

import argparse
import pathlib
import re

from spotweld import _core
from spotweld._cli.errors import UsageError
from spotweld._cli.report import Report
from spotweld._cli.whole_file import require_place_for, write_together
from spotweld._options import Options
from spotweld._progress import Progress

# A stranger's file must not reach the terminal with its escape sequences.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def build(request: argparse.Namespace, progress: Progress) -> Report:
    source = pathlib.Path(request.model)
    stem = re.sub(r"\.(o|obj|h)$", "", request.output or source.stem)
    suffix = ".obj" if request.output and request.output.endswith(".obj") else ".o"
    paths = pathlib.Path(stem + suffix), pathlib.Path(stem + ".h")
    if stem.endswith("/"):
        raise UsageError(f"-o {stem} names a directory. Add the name that the files begin with")
    for path in paths:
        require_place_for(path)
        if path.exists() and source.exists() and path.samefile(source):
            raise UsageError(f"cannot write {path}: it is the model")
    if request.of and not request.grad_by:
        raise UsageError("--of needs --grad")
    options = Options(freeze=True, winograd=request.winograd, quantize=request.quantize).for_core()
    try:
        progress.begin(f"loading {source}")
        model = _core.Model.load(request.model, options)
        if request.grad_by:
            model.add_gradients(request.of, request.grad_by)
        progress.begin("compiling")
        name = request.name or paths[1].stem.encode("ascii", "replace").decode()
        built = model.build(name, request.platform, request.cpu, request.sizes, request.max_threads)
    except _core.InternalError:
        raise
    except (ValueError, IndexError, RuntimeError) as error:
        raise UsageError(_UNPRINTABLE.sub("?", str(error))) from error
    write_together({paths[0]: built.object, paths[1]: built.header.encode()})
    lines = [
        f"Wrote {paths[0]} and {paths[1]}",
        f"Functions: {', '.join(built.functions)}",
        f"Processors: {', '.join(built.processors)}",
        f"Weights: {built.weight_bytes:,} bytes",
        f"Workspace: {built.workspace_bytes:,} bytes",
    ]
    facts = "functions", "processors", "weight_bytes", "workspace_bytes"
    data = {"object": str(paths[0]), "header": str(paths[1])}
    return Report("\n".join(lines), data | {fact: getattr(built, fact) for fact in facts})
