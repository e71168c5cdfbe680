"""A plugin for pytest-xdist's workers on a real GPU, so that one bad kernel costs one test.

It ends a worker that can do no more. pytest-xdist then blames the test, and starts another worker.
"""

import faulthandler
import os
import sys

import torch

MOST_SECONDS = 120


class Recovery:
    def pytest_runtest_logstart(self):
        # No handler of Python's runs while the driver waits for a kernel that never ends.
        faulthandler.dump_traceback_later(MOST_SECONDS, exit=True, file=sys.__stderr__)

    def pytest_runtest_logfinish(self):
        try:
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
        except RuntimeError:  # After a fault such as a bad address, every call of a process fails.
            os._exit(1)
        faulthandler.cancel_dump_traceback_later()
