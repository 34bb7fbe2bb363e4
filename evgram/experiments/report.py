"""What an experiment returns: tidy tables, and a summary to read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evgram.belief.display import without_maths
from evgram.experiments.scores import ALL, Evaluation
from evgram.files import staged

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Report:
    """`report["scores"]` is one of the tables. Each has one observation a row."""

    title: str
    tables: Mapping[str, pd.DataFrame]
    summary: Sequence[pd.DataFrame]

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def save(self, folder: str | Path) -> None:
        """Write each table as `<name>.csv`. An apostrophe keeps text from being a formula."""
        formula = re.compile(r"^(?=[=+\-@\t\r])")
        for name, table in self.tables.items():
            with staged(Path(folder).expanduser() / f"{name}.csv") as scratch:
                header = [formula.sub("'", str(column)) for column in table]
                safe = table.replace(formula, "'", regex=True)
                safe.to_csv(scratch, header=header, index=False, float_format="%.6g")

    def __repr__(self) -> str:
        shown = (table.round(1).to_string(na_rep="-", index_names=False) for table in self.summary)
        return "\n\n".join([self.title, *shown])

    def _repr_html_(self) -> str:
        shown = (table.round(1).to_html(na_rep="-", index_names=False) for table in self.summary)
        return without_maths(f"<p>{escape(self.title)}</p>{''.join(shown)}")


def judge(
    evaluation: Evaluation,
    claim: str,
    method: str,
    over: str,
    measure: str = "mean IoU",
    name: str = ALL,
    margin: float = 0.0,
) -> dict[str, Any]:
    """A claim that one method gains more than `margin` over another, judged by the 95% interval."""
    gain = evaluation.gains(method, over).set_index(["measure", "class"]).loc[measure, name]
    return {
        "claim": claim,
        "method": method,
        "over": over,
        "measure": measure if name == ALL else f"{measure} of {name}",
        "margin": margin,
        **gain[["value", "low", "high"]],
        "verdict": "holds"
        if gain.low > margin
        else "fails"
        if gain.high <= margin
        else "undecided",
    }


def by_claim(verdicts: pd.DataFrame) -> pd.DataFrame:
    return verdicts.set_index(["claim", "method", "over"])
