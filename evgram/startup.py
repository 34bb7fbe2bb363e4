"""The start of a process: the command, or a worker. This module imports nothing slow."""

import _thread
import atexit
import gc
import io
import signal
import sys
import threading
from typing import Any


def start_command() -> None:
    _spare_collections()
    sys.unraisablehook = _interrupt_again
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the console's encoding
        sys.stdout.reconfigure(errors="backslashreplace")


def start_worker() -> None:
    _spare_collections()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's, which then ends us


def _spare_collections() -> None:
    """Garbage collections slow the imports and the exit."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def _interrupt_again(lost: Any) -> None:
    """Python drops a Ctrl-C that lands in a callback from C, as in Numba's compiler."""
    if lost.exc_type is KeyboardInterrupt:
        threading.Timer(0.02, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(lost)
