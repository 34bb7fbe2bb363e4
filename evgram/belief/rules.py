"""The rules of combination. Each takes any number of mass functions or batches."""

import itertools
import math
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import Any, Literal

import numpy as np

from evgram.belief import faint, products, transforms
from evgram.belief.batch import MassBatch, item_by_item
from evgram.belief.checks import (
    ROUNDED,
    Floats,
    Focal,
    FocalLimitError,
    check_size,
    choose,
    focal_limit,
)
from evgram.belief.frame import Frame, Subset
from evgram.belief.mass import TIE, Evidence, Mass, Method

Sources = Sequence[Evidence]
Cut = Callable[[Evidence], Evidence] | None  # the approximation to apply between steps

MAX_PICKS = 2**22  # ways to pick one focal set from each source


def combine(
    *sources: Evidence,
    rule: str | Callable[..., Subset] = "dempster",
    f: int | None = None,
    method: Method = "d1",
    weights: Sequence[Any] | Literal["distance"] | None = None,
) -> Any:
    """Combine sources of evidence on one frame.

    Parameters
    ----------
    *sources : Mass or MassBatch
        One or more sources. A `Mass` broadcasts over a batch.
    rule : str or callable
        Which rule to use:

        - "dempster", for independent and reliable sources. The product of one mass from each
          goes to the intersection of their sets, and the result is normalised.
        - "conjunctive": the same, with the conflict left on ∅.
        - "disjunctive", if at least one source is reliable. The product goes to the union.
        - "yager": the conflict goes to Ω.
        - "dubois-prade": a product goes to the union if the intersection is empty.
        - "pcr5", "pcr6": the sets that conflict share their product, by their masses. The masses
          of a set that several sources give are multiplied in PCR5, and added in PCR6.
        - "cautious", for sources that may share evidence. Each set gets its lowest canonical
          weight. Each source needs some mass on Ω, and the conflict is left on ∅.
        - "bold": the same with the disjunctive weights, which need some mass on ∅.
        - "average": the mean of the masses.
        - "murphy": Dempster's rule, with the average in the place of each source.
        - A function of your own. It gets one focal set of each source, as frozensets of labels,
          and returns the set to which the product of their masses goes.
    f : int, optional
        Cut the sources, the steps between and the result to so many focal sets. If that changes
        the most plausible label under the first two rules, the result is instead the nested sets
        of the exact contour.
    method : {"d1", "summarisation"}
        How to cut, as in `Mass.approximate`.
    weights : sequence or "distance", optional
        For "average" and "murphy", each source's weight: a number, or one for each item.
        "distance" weighs a source by the sum of 1 − `Mass.distance` to the others (Deng et al.).

    Returns
    -------
    Mass or MassBatch
        The combination of all the sources at once. Under Yager, Dubois-Prade, PCR, the average
        and Murphy, that differs from combining two at a time.

    Examples
    --------
    >>> from evgram import Mass
    >>> frame = Frame(["a", "b"])
    >>> a, b = Mass(frame, {"a": 0.8, frame: 0.2}), Mass(frame, {"b": 0.6, frame: 0.4})
    >>> combine(a, b, rule="conjunctive")
    Mass(∅: 0.48, {a}: 0.32, {b}: 0.12, Ω: 0.08)
    """
    fuse = partial(_own, rule) if callable(rule) else RULES.get(rule) or RULES[rule_name(rule)]
    for source in sources or [None]:
        if not isinstance(source, Evidence):
            raise TypeError(
                "combine takes one or more Mass or MassBatch. Unpack a list with *, "
                "and list the focal sets of a compact batch with MassBatch.stack."
            )
    if weights is not None:
        if fuse not in (_average, _murphy):
            raise ValueError("Weights are for the rules 'average' and 'murphy'. Others discount.")
        fuse = partial(fuse, shares=_shares(sources, weights))
    if f is None:
        return fuse(sources, None)
    cut = operator.methodcaller("approximate", f, method)
    result = cut(fuse([cut(source) for source in sources], cut))
    return _keep_the_best(result, sources, f) if fuse in (_dempster, _conjunctive) else result


def _keep_the_best(result: Evidence, sources: Sources, f: int) -> Evidence:
    """Mend the items whose most plausible labels are not those of the product of the contours."""
    exact, found = reduce(np.add, (one._log_contour() for one in sources)), result._log_contour()

    def best(logs: Floats) -> Any:
        return logs >= logs.max(axis=-1, keepdims=True) - TIE * len(sources)

    wrong = (best(exact) != best(found)).any(axis=-1) & (exact.max(axis=-1) > -np.inf)
    if f == 1 or not wrong.any():
        return result

    def nested(mass: Mass, logs: Floats) -> Mass:
        contour = np.exp(logs - logs.max())
        # Only the f highest levels fit. Those below rise to the last of them.
        floor = np.unique(contour[contour > 0])[-f:][0]
        focal = Mass.consonant(mass.frame, np.where(contour, contour.clip(floor), 0)).focal
        removed = mass.conflict_weight
        new = Mass.from_bits(mass.frame, focal, float(removed))
        return new.unnormalise() if mass.conflict else new

    if isinstance(result, Mass):
        return nested(result, exact)
    assert isinstance(result, MassBatch)
    mended = MassBatch.stack(map(nested, result[wrong], exact[wrong]))
    order = np.where(wrong, wrong.size + wrong.cumsum().reshape(wrong.shape) - 1, result._numbers)
    return MassBatch.concatenate([result.reshape(-1), mended])._items(order)


def rule_name(rule: str) -> str:
    """The key in `RULES` of any spelling of a rule, such as "Dubois_Prade"."""
    spelt = re.sub("(?i)averaging", "average", str(rule))
    return choose({name: name for name in RULES}, spelt, "rule")


def _fold(step: Callable[[Any, Any], Evidence], sources: Sources, cut: Cut) -> Evidence:
    result = sources[0]
    for source in sources[1:]:
        result = cut(step(result, source)) if cut else step(result, source)
    return result


def _dempster(sources: Sources, cut: Cut) -> Evidence:
    """Each step normalises, so that a long chain of sources still sums to 1."""
    if len(sources) == 2:
        return sources[0]._conjoin(sources[1], True)
    return _fold(operator.and_, sources, cut).normalise()


def _conjunctive(sources: Sources, cut: Cut) -> Evidence:
    if len(sources) == 2:
        return sources[0]._conjoin(sources[1], False)
    return _fold(lambda a, b: a._conjoin(b, False), sources, cut)


def _yager(sources: Sources, cut: Cut) -> Evidence:
    """The conflict goes to the frame."""
    joint = _conjunctive(sources, cut)
    frame, full = joint.frame, joint.frame.full
    if joint._sparse or joint._faint:
        return joint._move(frame, [bits or full for bits in joint._sets])._with(_removed=0.0)
    focal = joint.focal.copy()
    if 0 in focal:
        focal[full] = focal.get(full, 0.0) + focal.pop(0)
    return joint.from_bits(frame, focal)


def _dubois_prade(sources: Sources, cut: Cut) -> Evidence:
    """The product of sets that have nothing in common goes to their union."""
    frame = _result_like(sources).frame
    # On a frame of twice the size, each set is joined by its complement. One conjunctive product
    # then gives both the intersections and the complements of the unions.
    n, full, double = len(frame), frame.full, Frame(range(2 * len(frame)))
    both = [s._move(double, [a | (full ^ a) << n for a in s._sets]) for s in sources]
    joint = _conjunctive(both, None)
    return joint._move(frame, [a & full or full ^ a >> n for a in joint._sets])._with(_removed=0.0)


def _on_masses(rule: Callable[[Sources, Evidence], Focal], sources: Sources, cut: Cut) -> Any:
    """Apply a rule that reads the sources' masses and gives those of the result."""
    like = _result_like(sources)
    if not any(source._sparse for source in sources):
        return like.from_bits(like.frame, rule(sources, like))
    return item_by_item(lambda masses: _on_masses(rule, masses, cut), sources)


def _shares(sources: Sources, weights: Any) -> Floats:
    """Each source's share of an average, from the `weights` of `combine`: (sources, items...)."""
    zero = _result_like(sources)._zero
    if isinstance(weights, str) and weights == "distance":
        weights = [zero + 1e-300 for _ in sources]  # sources that all clash count alike
        for i, j in itertools.combinations(range(len(sources)), 2):
            near = np.maximum(1 - sources[i].distance(sources[j]), 0)
            weights[i], weights[j] = weights[i] + near, weights[j] + near
    if isinstance(weights, str) or len(weights) != len(sources):
        raise ValueError(f"Give 'distance', or a weight for each of the {len(sources)} sources.")
    if any(np.shape(weight) not in ((), np.shape(zero)) for weight in weights):
        raise ValueError("A source's weight is one number, or for a batch one for each item.")
    shares = np.array([zero + weight for weight in weights])
    if not ((shares >= 0) & (shares < np.inf)).all() or not shares.any(axis=0).all():
        raise ValueError("Weights are finite and 0 or more, and some must be above 0.")
    return shares / shares.sum(axis=0)


def _average(sources: Sources, cut: Cut, shares: Floats | None = None) -> Evidence:
    like, count = _result_like(sources), len(sources)
    if any(source._sparse for source in sources):
        each = itertools.repeat(None) if shares is None else iter(shares.reshape(count, -1).T)
        return item_by_item(lambda masses: _average(masses, cut, next(each)), sources)
    is_faint = any(source._faint for source in sources)
    total: Focal = {}
    own = [1 / count] * count if shares is None else shares if like._batched else shares.tolist()
    for source, share in zip(sources, own, strict=True):
        focal = faint.as_faint(source._faint or source.focal) if is_faint else source.focal
        share = share if source._batched else like._zero + share
        for bits, mass in focal.items():
            total[bits] = total[bits] + mass * share if bits in total else mass * share
    return like.from_bits(like.frame, total)


def _murphy(sources: Sources, cut: Cut, shares: Floats | None = None) -> Evidence:
    """Dempster's rule, with the average in the place of each source."""
    average = _average(sources, cut, shares)
    return _dempster([average if cut is None else cut(average)] * len(sources), cut)


def _lowest_weights(sources: Sources, like: Evidence) -> Focal:
    sets = transforms.lattice(
        itertools.chain(*(source.focal for source in sources)), len(like.frame), like._shape
    )
    logs = (sets.log_weights(sets.array(source.focal, like._shape)) for source in sources)
    masses, conflict = sets.normal_from_log_weights(reduce(np.minimum, logs))
    focal, conflict = sets.focal(masses), np.where(conflict > ROUNDED, conflict, 0)[()]
    if not conflict.any():
        return focal
    kept = faint.Faint(-conflict) if conflict.max() > 1e2 else np.exp(-conflict)
    return {bits: kept * mass for bits, mass in focal.items()} | {0: -np.expm1(-conflict)}


def _cautious(sources: Sources, cut: Cut, bold: bool = False) -> Evidence:
    """Denœux's rule for sources that may share evidence: each set takes its lowest weight.

    The bold rule does the same with the disjunctive weights, which are those of the negation.
    """
    _result_like(sources)
    if cut and len(sources) > 2:
        return _fold(lambda *pair: _cautious(pair, None, bold), sources, cut)
    sources = [source.negate() for source in sources] if bold else sources
    for source in sources:
        transforms.check_has_weights(source.ignorance, bold)
    result = _on_masses(_lowest_weights, sources, None)
    return result.negate() if bold else result


def _picks(sources: Sources, like: Evidence) -> Iterator[tuple[tuple[int, Any], ...]]:
    """Each way to pick one focal set, with its mass, from every source."""
    picks = math.prod(len(source.focal) for source in sources)
    if picks > MAX_PICKS // max(1, math.prod(like._shape) // 256) + 1000:
        raise FocalLimitError(
            "There are too many ways to pick one focal set from each source. For three or more "
            "sources, rule='pcr6' needs no such list."
        )
    return itertools.product(*(source.focal.items() for source in sources))


def _own(target: Callable[..., Subset], sources: Sources, cut: Cut) -> Evidence:
    """A user's rule, which names the set that gets the product of each pick."""
    frame = sources[0].frame
    labels = cache(lambda bits: frozenset(frame.members(bits)))

    def rule(sources: Sources, like: Evidence) -> Focal:
        result: Focal = defaultdict(lambda: like._zero)
        for pick in _picks(sources, like):
            sets, masses = zip(*pick, strict=True)
            result[frame.bits(target(*map(labels, sets)))] += math.prod(masses)
        return dict(result)

    return _on_masses(rule, sources, cut)


def _pcr(sources: Sources, like: Evidence, join: Callable[[Any, Any], Any]) -> Focal:
    """Pick a set from each source. If they conflict, they share their product by their masses.

    The masses of a set that several sources pick are joined: multiplied in PCR5, added in PCR6.
    """
    picks = math.prod(len(source.focal) for source in sources)
    if join is operator.add and len(sources) > 2 and picks > 2000:
        return _pcr6_by_integral(sources, like)
    result: Focal = defaultdict(lambda: like._zero)
    for pick in _picks(sources, like):
        common, product = like.frame.full, 1.0
        for bits, mass in pick:
            common, product = common & bits, product * mass
        if common:
            result[common] += product
            continue
        shares: Focal = {}
        for bits, mass in pick:
            shares[bits] = join(shares[bits], mass) if bits in shares else mass
        total = sum(shares.values())
        product = product / (total + (total == 0))  # with no share, the product is 0 too
        for bits, share in shares.items():
            result[bits] += product * share
    check_size(len(result), focal_limit(len(like.frame)))
    return dict(result)


def _pcr6_by_integral(sources: Sources, like: Evidence) -> Focal:
    """PCR6 in time linear in the number of sources, to within 1e-11.

    A conflicting pick gives source j's set m_j Π m / Σ m, and 1 / Σ m = ∫ exp(−t Σ m) dt. At each
    t, that is a conjunctive product of the masses m exp(−t m), which needs no list of picks.
    """
    result: Focal = defaultdict(lambda: like._zero)
    for bits, mass in _conjunctive(sources, None).focal.items():
        if bits:
            result[bits] += mass
    step = 0.3  # of log t, in which the trapezoid rule converges exponentially
    nodes = np.exp(np.arange(-28 - math.log(len(sources)), 12, step))
    chunks = min(len(nodes), 1 + math.prod(like._shape) * len(nodes) // 2**14)
    for t in np.array_split(nodes.reshape(-1, *[1] * len(like._shape)), chunks):
        damped = [{a: m * np.exp(-t * m) for a, m in source.focal.items()} for source in sources]
        before = [{like.frame.full: step * t + like._zero}]
        for masses in damped:
            before.append(products.by_pairs(before[-1], masses, True))
        # Going backwards, this is the mass with which the later sources empty each set.
        clashing: Focal = {bits: float(not bits) for bits in before.pop()}
        for source, masses in zip(sources[::-1], damped[::-1], strict=True):
            reached = before.pop()
            earlier: Focal = defaultdict(float)
            for picked, mass in masses.items():
                share = 0.0
                for bits, so_far in reached.items():
                    clash = mass * clashing[bits & picked]
                    earlier[bits], share = earlier[bits] + clash, share + so_far * clash
                result[picked] += source.focal[picked] * np.sum(share, axis=0)
            clashing = earlier
    total = sum(result.values())
    return {a: mass / total if like._shape else float(mass / total) for a, mass in result.items()}


def _result_like(sources: Sources) -> Evidence:
    """Check that the sources fit each other, and give one with the shape of the result."""
    like = next((source for source in sources if source._batched), sources[0])
    for source in sources:
        like._check_with(source)
    return like


RULES: dict[str, Callable[[Sources, Cut], Evidence]] = {
    "dempster": _dempster,
    "conjunctive": _conjunctive,
    "disjunctive": partial(_fold, operator.or_),
    "yager": _yager,
    "dubois-prade": _dubois_prade,
    "pcr5": partial(_on_masses, partial(_pcr, join=operator.mul)),
    "pcr6": partial(_on_masses, partial(_pcr, join=operator.add)),
    "cautious": _cautious,
    "bold": partial(_cautious, bold=True),
    "average": _average,
    "murphy": _murphy,
}
