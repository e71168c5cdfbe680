"""The process's one connection between the core and PyTorch."""

import atexit

from spotweld import _core, _host

HOST = _core.Host(_host)
atexit.register(_core.finish_compiling)
