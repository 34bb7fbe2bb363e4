"""Mass functions from counts, by Dempster's model (Bordes 3.3.1)."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np

from evgram.belief.batch import OneAgainstAll
from evgram.belief.frame import Frame
from evgram.belief.mass import Mass

Estimator = Literal["multinomial", "one-against-all"]


def estimate(frame: Frame, counts: Mapping[Any, float], form: Estimator = "multinomial") -> Mass:
    """What N observations say about the next one. With none, the result is vacuous.

    The multinomial form gives a label that was seen n times the mass n / (N + 1), and tends to the
    frequencies. The paper's one-against-all form fuses a binary trial for each label that was
    seen. It does not tend to the frequencies, and keeps mass on labels that were never seen.

    >>> estimate(Frame(["occludes", "adjacent", "apart"]), {"occludes": 3, "adjacent": 1})
    Mass({occludes}: 0.6, {adjacent}: 0.2, Ω: 0.2)
    """
    seen = np.zeros(len(frame))
    for label, count in counts.items():
        if not 0 <= count < np.inf:
            raise ValueError(f"The count of {label!r} must be 0 or more; got {count}.")
        seen[frame.index(label)] = count
    total = seen.sum()
    if form == "multinomial":
        masses: dict[Hashable, float] = dict(zip(frame, seen / (total + 1), strict=True))
        return Mass(frame, masses | {frame: 1 / (total + 1)})
    if form == "one-against-all":
        doubt = np.where(seen > 0, total - seen, 0)
        return OneAgainstAll(frame, seen[None] / (total + 1), doubt[None] / (total + 1))[0]
    raise ValueError(f"Unknown form {form!r}. Choose 'multinomial' or 'one-against-all'.")
