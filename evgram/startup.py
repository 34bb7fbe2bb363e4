"""Setting up a process for the command or for a worker. This module imports nothing slow."""

import _thread
import atexit
import gc
import io
import signal
import sys
import threading
from typing import Any


def start_command() -> None:
    _collect_garbage_rarely()
    sys.unraisablehook = _repeat_lost_interrupt
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)


def start_worker() -> None:
    _collect_garbage_rarely()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the caller handles Ctrl-C, and ends its workers


def _collect_garbage_rarely() -> None:
    gc.set_threshold(20_000)  # speeds up the imports
    atexit.register(gc.freeze)  # speeds up the exit


def _repeat_lost_interrupt(lost: Any) -> None:
    """Python drops a Ctrl-C that lands in a callback from C, as in Numba's compiler."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.02, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)
