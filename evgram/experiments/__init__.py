"""Scoring models, and parsing whole datasets."""

from lazy_loader import attach_stub

# `__init__.pyi` lists the names. Each loads on first use, so `evgram parse` loads no pandas.
__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
