"""Builds the CUDA target, tests it, times it and writes report.md, all within a limit of time.

The report goes to $OUT, or else to build/gpu-report, beside each phase's log. It is rewritten every
second, so a run that is stopped or killed leaves what it had found. This installs nothing, and
needs no network. The status is 1 if something failed, or if no test passed.
"""

import argparse
import importlib.util
import os
import sys
from pathlib import Path

from phases import Phase, Run
from report import Report

ROOT = Path(__file__).resolve().parents[2]
BUILD = "build/gpu"


def plan(args: argparse.Namespace, report: Report) -> list[Phase]:
    python = sys.executable
    tests = [python, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "not long"]
    tests += ["-o", "pythonpath=tests/python", f"--journal={report.journal}"]
    tests += [f"--target={'emulated' if args.emulated else 'cuda'}", *args.tests]
    if args.jobs > 1 and importlib.util.find_spec("xdist"):
        # In small chunks, or each worker would start in the middle of the list.
        tests += [f"--numprocesses={args.jobs}", "--dist=load", "--maxschedchunk=1"]
    build = [python, "scripts/build-for-gpu", BUILD]
    scoreboard = [python, "bench/gpu_scoreboard.py"]
    sparse = [python, "bench/sparse.py", "standard", "--device=cuda"]
    if args.emulated:
        build.append("--emulator")
        scoreboard = [python, "-m", "harness.rehearsal", "small"]
    quick = [*scoreboard, "--without-inductor", f"--json={report.folder / 'beside-eager.json'}"]
    whole = [*scoreboard, f"--json={report.folder / 'beside-inductor.json'}"]
    check = [python, "scripts/require-gpu", "pytest"]
    phases = [
        Phase("machine", check, share=0.2, is_needed=True, shows_log=True),
        Phase("build", build, share=0.75, is_needed=True),
        Phase("first tests", tests, share=0.35),
        Phase("beside eager", quick, share=0.25, shows_log=True),
        Phase("sparse products", sparse, share=0.15, shows_log=True),
        Phase("beside inductor", whole, share=0.5, shows_log=True),
        # pytest's status is 5 if no test is left.
        Phase("other tests", tests, share=1, successes=(0, 5)),
    ]
    return [x for x in phases if not (args.emulated and x.command in (check, sparse))]


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/gpu_report", description=__doc__)
    parser.add_argument("tests", nargs="+", help="files and folders, for pytest")
    parser.add_argument("--seconds", type=float, default=465, help="the limit for the whole run")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--emulated", action="store_true", help="rehearse, with no GPU")
    args = parser.parse_args()
    folder = Path(os.environ.get("OUT") or ROOT / "build/gpu-report").resolve()
    os.chdir(ROOT)
    os.environ.update(
        PYTHONPATH=os.pathsep.join(str(ROOT / x) for x in (f"{BUILD}/python", "tests/python")),
        PYTHONUNBUFFERED="1",
        CMAKE_BUILD_PARALLEL_LEVEL=str(args.jobs),
        OMP_NUM_THREADS="1",
        SPOTWELD_EMULATOR_BUILD=BUILD,
        HF_HUB_OFFLINE="1",
    )
    where = "the emulator, whose times mean nothing" if args.emulated else "a GPU"
    report = Report(folder, f"For {where}. Jobs: {args.jobs}. Limit: {args.seconds:.0f} s.")
    run = Run(plan(args, report), args.seconds, folder)
    run.go(lambda: report.write(run))
    print(f"{report.verdict(run)}\nThe report is {report.path}")
    return 0 if report.is_good(run) else 1


if __name__ == "__main__":
    sys.exit(main())
