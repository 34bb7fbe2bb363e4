"""Compiling with Numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def kernel(allocates: bool = False, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit`, with the machine code kept on disk if any folder can be written.

    Unless it `allocates` arrays or takes a random generator, it counts no references to arrays.
    That makes it quicker both to compile and to run. Division by 0 follows NumPy.
    """
    options |= {"_nrt": allocates, "no_cfunc_wrapper": True, "error_model": "numpy"}

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only package, and no home folder
            return njit(**options)(function)

    return decorate
