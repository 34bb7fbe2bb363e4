"""Figures of mass functions, tables, parses and maps.

Each is a Matplotlib figure that shows itself in a notebook, and that pyplot does not hold open.
"""

from lazy_loader import attach_stub

# `__init__.pyi` lists the names. Each loads on first use, so a mass's plot loads no parser.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
