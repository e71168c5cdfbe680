"""The process's one connection between the core and PyTorch."""

import atexit

from spotweld import _core
from spotweld._torch import host

HOST = _core.Host(host)
atexit.register(_core.finish_compiling)
