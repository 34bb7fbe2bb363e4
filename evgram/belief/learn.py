"""Evidence from data: counts, likelihoods, and a source's record on labelled items."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief.batch import Batch, MassBatch, OneAgainstAll
from evgram.belief.checks import check_size
from evgram.belief.frame import Frame
from evgram.belief.io import in_order
from evgram.belief.mass import Mass

Estimator = Literal["multinomial", "one-against-all"]


def estimate(frame: Frame, counts: Mapping[Any, float], form: Estimator = "multinomial") -> Mass:
    """Return what N observations say about the next one (Bordes 3.3.1).

    Parameters
    ----------
    frame : Frame
        The possible outcomes.
    counts : mapping of label to float
        How often each label was seen. One that is left out was never seen.
    form : {"multinomial", "one-against-all"}
        The first is the imprecise Dirichlet model with s = 1, which for two labels is Dempster's
        model. It gives a label seen n times the mass n / (N + 1), and the rest to Ω. The second is
        the paper's: it fuses a binary trial for each label that was seen. It does not tend to the
        frequencies, and keeps mass on labels that were never seen.

    Examples
    --------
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


def generalised_bayes(frame: Frame, likelihoods: ArrayLike, f: int | None = None) -> Any:
    """Return the evidence about an observation's cause, by the generalised Bayesian theorem.

    Parameters
    ----------
    frame : Frame
        The possible causes.
    likelihoods : mapping or array_like, shape ([items...,] labels)
        The plausibility of the observation under each label, from 0 to 1.
    f : int, optional
        Cut to so many focal sets, by D1. The exact result has up to 2 ** labels.

    Examples
    --------
    >>> generalised_bayes(Frame(["a", "b", "c"]), {"a": 0.3, "b": 0.8, "c": 0}).unnormalise()
    Mass({b}: 0.56, {a, b}: 0.24, ∅: 0.14, {a}: 0.06)
    """
    values = np.asarray(in_order(likelihoods, frame, "likelihood"), float)
    if values.shape[-1:] != (len(frame),):
        raise ValueError(f"Give {len(frame)} likelihoods, or a row of them for each item.")
    values = values if (single := values.ndim == 1) else np.moveaxis(values, -1, 0)
    rows = values.tolist() if single else values
    if not (all(0 <= v <= 1 for v in rows) if single else ((values >= 0) & (values <= 1)).all()):
        raise ValueError("Likelihoods lie between 0 and 1. Divide densities by their highest.")
    result = Mass.vacuous(frame) if single else MassBatch.vacuous(frame, values.shape[1:])
    if f is None and len(frame) > 8:
        doubtful = int(((values > 0) & (values < 1)).sum(axis=0).max(initial=0))
        check_size(2 ** (doubtful if single else len(frame)), result._focal_limit)
    for i, fits in enumerate(rows):  # each label stays in a set with the chance that it fits
        result = result._transfer(fits, frame.full ^ 1 << i, 0)
        result = result if f is None else result.approximate(f)
    return result.normalise()


def fit_reliability(
    evidence: Batch, truth: Iterable[Hashable], *, contextual: bool = False
) -> float | dict[Any, float]:
    """Return the `reliability` for `Mass.discount` that brings contours nearest to the truth.

    Parameters
    ----------
    evidence : Batch
        The source's masses, on items that it was not trained on. The fit is by least squares.
    truth : iterable of labels
        Each item's true label, in the shape of the items.
    contextual : bool
        Give a dict with one for each label. It is 1 for a label that the source never doubts.

    Examples
    --------
    >>> frame = Frame(["road", "car"])
    >>> fit_reliability(MassBatch(frame, ["road"], [[1]] * 4), ["road", "road", "road", "car"])
    0.75
    """
    frame, doubt = evidence.frame, 1 - evidence.contour()
    if doubt.ndim > 2:
        doubt, truth = doubt.reshape(-1, len(frame)), np.array(truth, object).ravel()
    true = [frame.index(label) for label in truth]
    if not true or doubt.shape != (len(true), len(frame)):
        raise ValueError(f"Give a batch, and one true label for each item; got {len(true)}.")
    # Discounting turns a label's doubt d into reliability × d, which should be 1 if it is false.
    false = np.arange(len(frame)) != np.array(true)[:, None]
    axis = 0 if contextual else None
    right, squared = (doubt * false).sum(axis=axis), (doubt**2).sum(axis=axis)
    fitted = np.where(squared > 1e-24, right / np.maximum(squared, 1e-24), 1).clip(0, 1).tolist()
    return dict(zip(frame, fitted, strict=True)) if contextual else fitted
