"""A table of masses that LaTeX can set."""

from typing import Any

import pandas as pd

_ESCAPES = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {mark: f"${mark}$" for mark in "<>|"}
_ESCAPES |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"Ω": r"$\Omega$", "∅": r"$\emptyset$"}


def _escaped(name: Any) -> Any:
    return name.translate(str.maketrans(_ESCAPES)) if isinstance(name, str) else name


class Table(pd.DataFrame):
    """A DataFrame whose `to_latex` writes the sets that name its rows or columns as LaTeX."""

    @property
    def _constructor(self) -> type:
        return Table

    def to_latex(self, *args: Any, **kwargs: Any) -> Any:
        plain = pd.DataFrame(self).rename(index=_escaped, columns=_escaped)
        if plain.index.name:  # or the name would take a row of its own
            plain = plain.rename_axis(index=None, columns=plain.index.name)
        defaults = {"float_format": "{:.4g}".format, "multirow": False}
        return plain.to_latex(*args, **defaults | kwargs | {"escape": False})
