"""The grammar of the command line, and its help."""

import argparse
import importlib.metadata
import math
import re
from collections.abc import Callable
from typing import Any

_INPUTS = """\
inputs, in the program's order or as NAME=INPUT:
  x.npy              a NumPy array
  all.safetensors    each tensor goes to the input of its name
  all.safetensors:x  one tensor of the file
  all.npz, all.npz:x the same, from numpy.savez
  8x128              random numbers of that shape, in the input's dtype or else f32
  8x128:bf16         with a dtype: bool u8 i8 i16 i32 i64 f16 bf16 f32 f64
  8x128:i64:30000    integers from 0 to below 30000; by default 0 and 1
  3, 0.5, true       JSON, for an input that is not a tensor
  NAME.KEY=INPUT     one item of a Dict[str, Tensor]; a .safetensors or .npz file gives them all
With none, a .pt2 file runs on its example inputs, and a Spotweld graph on random ones.

Loading a .pt or .pt2 file can run any code, so use only models that you trust.

exit status: 0 done; 1 the check or the run failed; 2 a bad command line or file"""


class _CommandParser(argparse.ArgumentParser):
    """Takes options anywhere among the inputs."""

    _is_parsing = False

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Until Python 3.14, argparse takes -1e-3 for an option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self._is_parsing:  # Until Python 3.12.7, the intermixed parser comes back here.
            return super().parse_known_args(args, namespace)
        self._is_parsing = True
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False


def _number(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = kind(text)
        except ValueError:
            number = math.nan
        if not least <= number <= most:
            noun = "an integer" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"{text!r} is not {noun} from {least} to {most}")
        return number

    return parse


def _option(text: str) -> tuple[str, bool | str]:
    name, _, value = text.partition("=")
    if name == "quantize":
        return name, value
    if value.lower() not in ("", "true", "false"):
        raise argparse.ArgumentTypeError(f"{name} is true or false, not {value!r}")
    return name, value.lower() != "false"


def _version() -> str:
    try:
        return importlib.metadata.version("spotweld")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _sizes(text: str) -> dict[str, list[int]]:
    sizes = {}
    for item in text.split(","):
        match = re.fullmatch(r"(.+)=([0-9]{1,12}(?:x[0-9]{1,12})*)", item.strip())
        if match is None:
            raise argparse.ArgumentTypeError(f"{item!r} is not an input and its sizes, as x=8x128")
        if match[1] in sizes:
            raise argparse.ArgumentTypeError(f"{match[1]} is given twice. Repeat --sizes instead")
        sizes[match[1]] = [int(size) for size in match[2].split("x")]
    return sizes


def _add_reporting(add: Callable[..., object]) -> None:
    add("--json", action="store_true", help="report as one JSON object")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add("--traceback", action="store_true", help="show where an error was raised")


def _add_build(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [options] MODEL"
    command.epilog = "exit status: 0 done; 1 the build failed; 2 a bad command line or file"
    add = command.add_argument
    add("model", metavar="MODEL", help="a .pt2 file")
    add("-o", "--output", metavar="STEM", help="write STEM.o and STEM.h; default: MODEL's name")
    add("--name", help="what the C names begin with; default: STEM's name")
    add(
        "--sizes",
        metavar="INPUT=8x128,...",
        type=_sizes,
        action="append",
        default=[],
        help="build a function for these sizes; may be repeated; default: the example's",
    )
    add(
        "--grad",
        metavar="NAME",
        dest="grad_by",
        action="append",
        default=[],
        help="add an output for the gradient by this input or weight; may be repeated",
    )
    add("--of", metavar="NAME", default="", help="the output to differentiate; default: the first")
    add("--cpu", default="all", help="all, which is the default, native, avx512, avx2 or baseline")
    add("--platform", default="", help="linux-x64, linux-arm64 or windows-x64; default: this one")
    add(
        "--max-threads",
        metavar="N",
        type=_number(int, 1, 4096),
        default=64,
        help="how many threads the workspace has room for; default: 64",
    )
    add("--winograd", action="store_true", help="allow Winograd convolutions")
    add("--quantize", choices=("int8", "int4"), help="round the weights of products")
    _add_reporting(add)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="spotweld",
        description="Compiles a saved tensor program into fused kernels.",
        epilog="`spotweld COMMAND --help` describes programs and their inputs.",
    )
    parser.add_argument("--version", action="version", version=f"spotweld {_version()}")
    commands = parser.add_subparsers(
        dest="command", metavar="COMMAND", required=True, parser_class=_CommandParser
    )

    def add_command(name: str, summary: str) -> Callable[..., object]:
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage="%(prog)s [options] PROGRAM [INPUT ...]",
            epilog=_INPUTS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.set_defaults(grad=False)
        command.add_argument("program", metavar="PROGRAM", help="a .pt2 or .pt file, or IR text")
        command.add_argument("inputs", metavar="INPUT", nargs="*", default=[], help="see below")
        add = command.add_argument_group("options of explain, run, check and bench").add_argument
        add(
            "--option",
            metavar="NAME[=false]",
            type=_option,
            action="append",
            default=[],
            help="set an option of spotweld.config, such as strict",
        )
        add(
            "--import",
            metavar="MODULE",
            dest="modules",
            action="append",
            default=[],
            help="first import what defines the program's own ops or types",
        )
        add("--threads", metavar="N", type=_number(int, 1, 1024), help="default: PyTorch's")
        add(
            "--seed",
            metavar="N",
            type=_number(int, 0, 2**63 - 1),
            default=0,
            help="of random inputs and random ops; default: 0",
        )
        _add_reporting(add)
        return command.add_argument

    add = add_command("explain", "list the kernels, and the ops that are left to PyTorch")
    add("--svg", metavar="FILE", help="also draw the graph")
    add("--code", action="store_true", help="show each kernel's IR and source")
    add("--measure", action="store_true", help="time each kernel, and show its module and line")
    add("--grad", action="store_true", help="list the backward pass too")
    add("--target", choices=("cpu", "cuda"), default="cpu", help="cuda needs no GPU")

    add = add_command("run", "run the program once, and summarise or save its results")
    add("-o", "--output", metavar="FILE", help="a .safetensors file, or .npy for one result")

    add = add_command("check", "compare the results with PyTorch's own")
    add("--grad", action="store_true", help="compare first and second derivatives too")

    add = add_command("bench", "time the program beside PyTorch's own run of it")
    add(
        "--seconds",
        metavar="S",
        type=_number(float, 0, 86400),
        default=2.0,
        help="how long to measure; default: 2",
    )

    summary = "write an object file and a C header, which need no Spotweld or PyTorch to run"
    _add_build(commands.add_parser("build", help=summary, description=f"W{summary[1:]}."))
    return parser
