"""Counters for the whole process."""

from spotweld import _core


def stats() -> dict[str, int]:
    """What Spotweld has done since the process began.

    compiled: kernels turned into machine code.
    loaded: kernels read from the disk cache instead.
    reused: kernels that a new plan found in memory.
    launched: kernels run.
    planned: argument signatures that a region had no plan for.
    fallbacks: calls of a region, or of one op in it, that PyTorch had to run instead.
    compile_nanoseconds: the time spent making machine code.
    """
    return _core.counters()
