"""The start of a process: the command, or a worker. This module imports nothing slow."""

import atexit
import gc


def start_lightly() -> None:
    """Spare a process of our own the garbage collections that slow its imports and its exit."""
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
