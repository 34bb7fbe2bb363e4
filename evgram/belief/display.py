"""Mass functions as text and as HTML. Labels are escaped, and long lists are cut short."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape
from itertools import islice
from typing import TYPE_CHECKING

from evgram.belief.views import alone

if TYPE_CHECKING:
    from evgram.belief.batch import MassBatch
    from evgram.belief.mass import Mass

MAX_LISTED = 32
MAX_ROWS = 20
BLUE = "#2a78c2"

_KEY = "solid up to belief, pale up to plausibility"


def listed(texts: Iterable[str], count: int) -> str:
    """The first of so many texts, and how many more there are."""
    more = f", and {count - MAX_LISTED:,} more" if count > MAX_LISTED else ""
    return ", ".join(islice(texts, MAX_LISTED)) + more


def mass_html(mass: Mass) -> str:
    """The heaviest focal sets; then, in a small frame, the labels that are not among them."""
    frame, ranked = mass.frame, mass._ranked()
    sets = dict(ranked[:MAX_ROWS])
    if len(frame) <= 8:
        sets |= {1 << i: mass.focal.get(1 << i, 0.0) for i in range(len(frame))}
    rows = []
    for bits, value in sets.items():
        labels = [*frame.members(bits)]
        bel, pl = mass.bel(labels), mass.pl(labels)
        numbers = (f"{number:.4g}" for number in (value, bel, pl))
        rows.append([_text(frame.describe(bits)), *numbers, _bar(bel, pl, 160)])
    notes = [f"Bars are {_KEY}."]
    if hidden := [value for bits, value in ranked if bits not in sets]:
        notes.append(f"{len(hidden):,} more focal sets hold {sum(hidden):.4g}.")
    if mass._removed > 1e-9:
        notes.append(f"Weight of conflict: {mass.conflict_weight:.4g}.")
    return _table(["set", "mass", "bel", "pl", ""], rows, " ".join(notes))


def batch_html(batch: MassBatch) -> str:
    """Each label's interval, for the first items."""
    head, labels = batch[:10], batch.frame.labels[:MAX_ROWS]
    bel, pl = (values[:, : len(labels)] for values in (head._expect(alone), head.contour()))
    rows = [
        [str(i), *(_bar(*interval, 56) for interval in zip(bel[i], pl[i], strict=True))]
        for i in range(len(head))
    ]
    note = f"{len(head)} of {len(batch):,} items, {len(labels)} of {len(batch.frame):,} labels."
    return _table(["item", *map(_text, labels)], rows, f"{note} Bars are {_KEY}.")


def without_maths(html: str) -> str:
    """Keeps a notebook from typesetting what stands between two dollar signs in a name."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def shorten(value: object, width: int) -> str:
    text = str(value)
    return text if len(text) <= width else text[: width - 1] + "…"


def _text(value: object) -> str:
    return escape(shorten(value, 80))


def _bar(bel: float, pl: float, width: int) -> str:
    parts = "".join(
        f'<div style="float:left;height:100%;width:{share:.1%};background:{colour}"></div>'
        for share, colour in [(bel, BLUE), (max(pl - bel - 1e-3, 0), BLUE + "55")]
    )
    style = f"width:{width}px;height:12px;background:#8883"
    return f'<div title="{bel:.4g} to {pl:.4g}" style="{style}">{parts}</div>'


def _table(header: Iterable[str], rows: Iterable[Iterable[str]], note: str) -> str:
    def line(tag: str, cells: Iterable[str]) -> str:
        joined = "".join(f'<{tag} style="text-align:left">{cell}</{tag}>' for cell in cells)
        return f"<tr>{joined}</tr>"

    body = "".join(line("td", row) for row in rows)
    return without_maths(
        f'<table style="margin:0"><thead>{line("th", header)}</thead><tbody>{body}</tbody></table>'
        f'<small style="opacity:0.7">{note}</small>'
    )
