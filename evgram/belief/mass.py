"""Mass functions, and what can be done with one.

A mass function is a dict, `focal`, from bit set to mass. The mass is a float in a `Mass`, and an
array with a value for each item in a `MassBatch`. The same arithmetic serves both, so their base
class `Evidence` holds the operations. `Mass`, at the end, adds what only a single one has.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief import checks, faint, io, measures, products, transforms
from evgram.belief.checks import ROUNDED, Floats, Focal
from evgram.belief.faint import UNDERFLOW, Faint
from evgram.belief.frame import Frame, ProductFrame, Refinement, Subset, as_frame, check_same
from evgram.belief.transforms import Indicators, PerSet, View, alone, evenly, members, to_indicators
from evgram.files import reading

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Method = Literal["d1", "summarisation"]
Criterion = Literal["plausibility", "belief", "pignistic"] | float

TIE = 1e-12  # scores this close, as a share of the largest cost, differ only by rounding
_SCORES: dict[Any, PerSet] = {"plausibility": members, "belief": alone, "pignistic": evenly}


class Evidence:
    """The operations of both `Mass` and `MassBatch`. None of them changes its operands.

    Where a `Mass` gives a number, a batch gives an array with one for each item.
    """

    frame: Frame
    focal: Focal
    _batched = False  # whether a mass is an array
    _sparse = False  # whether each item stores focal sets of its own
    _shape: tuple[int, ...] = ()  # of a mass
    _zero: Any = 0.0  # a new mass of 0, from which a sum can start
    _removed: Any = 0.0  # the weight of the conflict that normalisation has taken out
    _least: float = 0.0  # a lower bound on the masses above 0, which warns of underflow
    _faint: Focal | None = None  # the exact masses, if some are too small for a float

    # Belief, plausibility and other views

    def mass(self, subset: Subset) -> Any:
        """Return m(A), the mass of exactly one set, which is 0 unless it is a focal set.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The set A.
        """
        return self._zero + self.focal.get(self.frame.bits(subset), 0.0)

    def bel(self, subset: Subset) -> Any:
        """Return the belief in a set: the total mass of the non-empty sets inside it.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The set A.
        """
        given, total = self.frame.bits(subset), self._zero
        if 2 << given.bit_count() < len(self.focal):  # fewer subsets to look up than sets to test
            bits = given
            while bits:
                total += self.focal.get(bits, 0.0)
                bits = bits - 1 & given
            return total
        for bits, mass in self.focal.items():
            if bits & given == bits and bits:
                total += mass
        return total

    def pl(self, subset: Subset) -> Any:
        """Return the plausibility of a set: the total mass of the sets that meet it.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The set A.
        """
        given, total = self.frame.bits(subset), self._zero
        for bits, mass in self.focal.items():
            if bits & given:
                total += mass
        return total

    def q(self, subset: Subset) -> Any:
        """Return the commonality of a set: the total mass of the sets that contain it.

        Parameters
        ----------
        subset : label, iterable of labels or Frame
            The set A.
        """
        given, total = self.frame.bits(subset), self._zero
        for bits, mass in self.focal.items():
            if bits & given == given:
                total += mass
        return total

    @property
    def ignorance(self) -> Any:
        """The mass of the whole frame, m(Ω)."""
        return self.mass(self.frame)

    @property
    def conflict(self) -> Any:
        """The mass of the empty set, K."""
        return self.mass(frozenset())

    @property
    def conflict_weight(self) -> Any:
        """W = −log(1 − K), summed over the steps of Dempster's or the conjunctive rule so far."""
        surviving = self._surviving()
        return self._removed + np.logaddexp(0, faint.log(self.conflict) - faint.log(surviving))

    def _surviving(self) -> Any:
        """1 − K, summed from the other masses so that it is precise when K is near 1."""
        if not self._faint:
            return self.pl(self.frame)
        return sum((mass for bits, mass in self._faint.items() if bits), self._zero)

    def contour(self) -> Floats:
        """Return the plausibility of each label, as an array ([items,] labels)."""
        return self._expect(members)

    def pignistic(self) -> Floats:
        """Return BetP ([items,] labels): each normalised mass, split evenly inside its set."""
        return self.normalise()._expect(evenly)

    def plausibility_transform(self) -> Floats:
        """Return the contour ([items,] labels), scaled to probabilities that sum to 1."""
        contour = self.normalise()._expect(members)
        if self._batched:
            return contour / contour.sum(axis=-1, keepdims=True)
        return contour.dot(1 / sum(contour.tolist()))  # quicker than dividing a short array

    def nonspecificity(self) -> Any:
        """Return Σ m(A) log₂ size(A), in bits: 0 for a probability, and highest in ignorance."""
        total, log2 = self._zero, math.log2
        for bits, mass in self.focal.items():
            if (size := bits.bit_count()) > 1:
                total += mass * log2(size)
        return total

    def entropy(self, kind: str = "pignistic") -> Any:
        """Return the uncertainty of the normalised masses, in bits.

        Parameters
        ----------
        kind : str
            For a probability, each of these is Shannon's entropy. Sums are over the focal sets A.

            - "pignistic": that of BetP, which Jousselme et al. call ambiguity.
            - "aggregate": the highest of any probability that the masses allow. It needs `table`.
            - "jirousek-shenoy": that of `plausibility_transform`, plus `nonspecificity`.
            - "nguyen", "pal", "deng": −Σ m(A) log₂ m(A) / n, where n is 1, the size of A, and the
              number of its non-empty subsets.
            - "dissonance", "confusion", "discord": −Σ m(A) log₂ of pl(A), bel(A) and BetP(A).
            - "strife": −Σ m(A) log₂ Σ m(B) size(A ∩ B) / size(A).
        """
        measure = checks.choose(measures.ENTROPIES, kind, "entropy")
        focal = self.normalise().focal
        masses = np.array([*focal.values()]).reshape(len(focal), -1).T
        return measure(to_indicators(focal, len(self.frame)), masses).reshape(self._shape) + 0.0

    def conflict_with(self, other: Evidence, kind: str = "dempster") -> Any:
        """Return how far two normalised sources conflict, from 0 to 1. See also `distance`.

        Parameters
        ----------
        other : Mass or MassBatch
            Masses on the same frame.
        kind : {"dempster", "contour", "pignistic", "cosine"}
            The mass K that their conjunction leaves on ∅; 1 less the highest product of their
            contours (Destercke and Burger); the most by which their BetP of a set differs (Liu);
            or 1 less the cosine of their contours.
        """
        self._check_with(other)
        measure = checks.choose(measures.CONFLICTS, kind, "measure of conflict")
        return measure(self.normalise(), other.normalise())

    def table(self, view: View = "m") -> Floats:
        """Return a view of each of ``frame.subsets()``, as an array ([items,] 2 ** labels).

        Parameters
        ----------
        view : {"m", "bel", "pl", "q", "b", "w", "v"}
            Mass, belief, plausibility, commonality, implicability, or the conjunctive or
            disjunctive canonical weights. These two need some mass on Ω and on ∅ respectively.
            Each is computed by the fast Möbius transform, for up to 24 labels.
        """
        labels = self.frame._size
        return transforms.to_table(transforms.dense(self.focal, labels, self._shape), view, labels)

    def weights(self, *, log: bool = False) -> dict[tuple[Any, ...], Any]:
        """Return the canonical weights that are not 1, as a dict by tuple of labels.

        The masses are the conjunctive combination of each {A: 1 − w(A), Ω: w(A)}. Ω needs mass.

        Parameters
        ----------
        log : bool
            Give log w, which does not overflow.
        """
        transforms.check_has_weights(self.ignorance)
        sets = transforms.lattice(self.focal, len(self.frame), self._shape)
        logs = sets.nonzero(sets.log_weights(sets.array(self.focal, self._shape)))
        values = np.array([*logs.values()])
        values = values if log else transforms.weights_of_log(values)
        rows = values if self._batched else values.tolist()
        return dict(zip(map(self.frame.members, logs), rows, strict=True))

    def distance(self, other: Evidence) -> Any:
        """Return Jousselme's distance, from 0 to 1, in which overlapping sets count as near.

        Parameters
        ----------
        other : Mass or MassBatch
            Masses on the same frame.
        """
        self._check_with(other)
        if other._sparse:
            return other.distance(self)
        sets, shape = list(self.focal | other.focal), self._shape or other._shape
        checks.check_pairs(len(sets) ** 2)
        rows = to_indicators(sets, len(self.frame))
        pairs = [(self.focal.get(a, 0.0), other.focal.get(a, 0.0)) for a in sets]
        if not shape:
            return transforms.jousselme(rows, np.array([[x - y] for x, y in pairs]))[0]
        flat = [[np.broadcast_to(x, shape).reshape(-1) for x in pair] for pair in pairs]
        found, step = np.empty(math.prod(shape)), 256 + 2**16 // len(sets)
        for block in (np.s_[n : n + step] for n in range(0, len(found), step)):  # to stay in cache
            gap = np.array([x[block] - y[block] for x, y in flat])
            found[block] = transforms.jousselme(rows, gap)
        return found.reshape(shape)

    def _expect(self, per_set: PerSet, *arguments: Any) -> Floats:
        """The sum over the focal sets A of m(A) times the row that `per_set` gives for A."""
        labels = self.frame._size
        if labels <= 8 and not arguments:
            rows = transforms.for_all_subsets(per_set, labels).take([*self.focal], 0)
        else:
            rows = per_set(to_indicators(self.focal, labels), *arguments)
        masses = np.array([*self.focal.values()])
        return np.tensordot(masses, rows, (0, 0)) if self._batched else masses.dot(rows)

    def _log_contour(self) -> Floats:
        if not self._faint:
            return faint.log(self.contour())
        logs = np.array([mass.log for mass in self._faint.values()])
        sets = to_indicators(self._faint, len(self.frame)).T
        return np.stack([np.logaddexp.reduce(logs[one], initial=-np.inf) for one in sets], axis=-1)

    # Decisions, which all use the normalised masses

    def decide(self, by: Criterion | None = None, *, costs: Any = None) -> Any:
        """Choose the best label, or the act with the lowest loss.

        Parameters
        ----------
        by : {"plausibility", "belief", "pignistic"} or float, optional
            Without costs, what to maximise; by default, plausibility. With costs, whether to
            minimise the expected loss at best, at worst, or under BetP, which is the default.
            A number from 0 to 1 is Hurwicz's mix, with this weight on belief, the worst case.
        costs : array_like, mapping or DataFrame, optional
            A row for each act, with its cost under each true label. Named columns may come in any
            order. The acts of a plain matrix are the labels.

        Returns
        -------
        hashable or ndarray
            The best act. If several tie, the first in the frame or in `costs`.

        Examples
        --------
        >>> seen = Mass(Frame(["road", "car"]), {"road": 0.9, ("road", "car"): 0.1})
        >>> seen.decide(), seen.decide(costs={"drive": [0, 100], "brake": [1, 0]})
        ('road', 'brake')
        """
        acts, best = self._best(by, costs)
        if not self._batched:
            return acts[int(best.argmax())]
        plain = {type(act) for act in acts} in ({str}, {int}, {float}, {bool})
        return (np.array(acts) if plain else np.fromiter(acts, object))[best.argmax(axis=-1)]

    def best(self, by: Criterion | None = None, *, costs: Any = None) -> Any:
        """Return all the acts that tie for best: a tuple, or for a batch booleans (items, acts).

        Parameters
        ----------
        by, costs : object, optional
            As in `decide`. Scores tie within 1e-12, or with costs, 1e-12 of the largest.
        """
        return self._chosen(*self._best(by, costs))

    def undominated(self, *, costs: Any = None, weak: bool = False) -> Any:
        """Return the acts left by interval dominance, in the same form as `best`.

        Parameters
        ----------
        costs : array_like, mapping or DataFrame, optional
            As in `decide`.
        weak : bool
            By default, an act goes if another's worst case strictly beats its best case. If true,
            it also goes if another is as good in both cases, and better in one.
        """
        acts, worst, tie = self._scores("belief", costs)
        best = self._scores("plausibility", costs)[1]
        if not weak:
            return self._chosen(acts, best >= worst.max(axis=-1, keepdims=True) - tie)
        kept = np.empty(best.shape, bool)
        for act in range(len(acts)):
            low, high = worst - worst[..., act, None], best - best[..., act, None]
            beaten = (np.minimum(low, high) >= -tie) & (np.maximum(low, high) > tie)
            kept[..., act] = ~beaten.any(axis=-1)
        return self._chosen(acts, kept)

    def expected_loss(self, costs: Any, by: Criterion = "pignistic") -> Floats:
        """Return each act's expected loss, as an array ([items,] acts) in the units of `costs`.

        Parameters
        ----------
        costs, by : object
            As in `decide`. "plausibility" gives the lower bound, and "belief" the upper.
        """
        return self._loss(io.read_costs(costs, self.frame)[1], by)

    def _loss(self, costs: Floats, by: Criterion) -> Floats:
        if by == "pignistic":
            return self.pignistic() @ costs.T
        return self.normalise()._expect(transforms.hurwicz_cost, costs, _pessimism(by))

    def _scores(self, by: Criterion | None, costs: Any) -> tuple[Sequence[Any], Floats, float]:
        """The acts, their scores (higher is better), and how close two scores must be to tie."""
        if costs is not None:
            acts, matrix = io.read_costs(costs, self.frame)
            loss = self._loss(matrix, "pignistic" if by is None else by)
            return acts, -loss, TIE * np.abs(matrix).max()
        normal = self.normalise()
        if by is None or by in _SCORES:
            return self.frame.labels, normal._expect(_SCORES.get(by, members)), TIE
        worst = _pessimism(by)
        scores = worst * normal._expect(alone) + (1 - worst) * normal._expect(members)
        return self.frame.labels, scores, TIE

    def _best(self, by: Criterion | None, costs: Any) -> tuple[Sequence[Any], Indicators]:
        acts, scores, tie = self._scores(by, costs)
        top = scores.max(axis=-1, keepdims=True) if self._batched else max(scores.tolist())
        return acts, scores >= top - tie

    def _chosen(self, acts: Sequence[Any], chosen: Indicators) -> Any:
        return chosen if self._batched else tuple(acts[i] for i in chosen.nonzero()[0].tolist())

    # Combination. The other rules are in `rules`, and the arithmetic is in `products`.

    def __and__(self, other: Evidence) -> Any:
        """Dempster's rule: both sources are right."""
        return self._conjoin(other, True) if isinstance(other, Evidence) else NotImplemented

    def __or__(self, other: Evidence) -> Any:
        """The disjunctive rule: at least one of the two sources is right."""
        if not isinstance(other, Evidence):
            return NotImplemented
        return self.negate()._conjoin(other.negate(), False).negate()

    def _conjoin(self, other: Evidence, normalise: bool) -> Any:
        """The conjunctive rule (Bordes, Eq. 2), or with `normalise` Dempster's."""
        raise NotImplementedError

    def _conjoin_faint(self, other: Evidence, normalise: bool) -> Self:
        """The same, where a product would round to 0."""
        a, b = (one._faint or faint.as_faint(one.focal) for one in (self, other))
        products.check_product(a, b, self._focal_limit)
        product = products.by_pairs(a, b, True)
        new = self.from_bits(self.frame, product, self._removed + other._removed)
        return new.normalise() if normalise else new

    def _smallest(self) -> float:
        """The smallest mass above 0, or 0 if that is faint."""
        return 0.0 if self._faint else min(filter(None, self.focal.values()))

    def decombine(self, source: Evidence) -> Any:
        """Return Dempster's combination with one of its sources taken out again.

        Parameters
        ----------
        source : Mass or MassBatch
            One of the sources that were combined. It needs some mass on Ω.
        """
        self._check_with(source)
        like = self if self._batched else source
        sets = transforms.lattice([*self.focal, *source.focal], len(self.frame), like._shape)
        both, one = (sets.zeta(sets.array(m.focal, like._shape)) for m in (self, source))
        if not one.all():
            raise ValueError("A source with no mass on the frame cannot be taken out again.")
        masses = sets.moebius(both / one)
        masses[..., 0] *= sets.sets[0] > 0  # the empty set gets no mass
        try:
            focal = sets.focal(masses / masses.sum(axis=-1, keepdims=True))
        except ValueError as error:
            raise ValueError(f"That source is not part of this evidence. {error}") from None
        return like.from_bits(self.frame, focal)

    def normalise(self) -> Self:
        """Return the masses without ∅, divided by their sum. `conflict_weight` stays the same."""
        if 0 not in self.focal:
            return self
        removed = -faint.log(surviving := self._surviving())
        checks.check_surviving(removed < math.inf)
        exact = self._faint or self.focal
        focal = {bits: mass / surviving for bits, mass in exact.items() if bits}
        return self.from_bits(self.frame, focal, self._removed + removed)

    def unnormalise(self) -> Self:
        """Return the masses with the conflict of every normalisation so far put back on ∅."""
        if not np.any(removed := np.maximum(self._removed, 0)):
            return self
        masses = {self.frame.full: Faint(-removed), 0: -np.expm1(-removed)}
        conflict = (self if np.ndim(removed) else Mass).from_bits(self.frame, masses)
        return self._conjoin(conflict, False)._with(_removed=0.0)

    # Moving mass between sets

    def discount(
        self, *, reliability: float | Floats | Mapping[Any, Any], f: int | None = None
    ) -> Self:
        """Return the masses weakened, for a source that may be wrong.

        Parameters
        ----------
        reliability : float, ndarray or mapping
            The share of each mass to keep, from 0 to 1. The rest goes to Ω. A batch also takes one
            for each item. A mapping from label or set to reliability discounts by context: it says
            how far to trust the source when the truth lies there.
        f : int, optional
            Cut to so many focal sets after each context, since each can double their number.
        """
        full = self.frame.full
        if not hasattr(reliability, "items"):
            result = self._transfer(self._reliability(reliability), full, full)
            return result if f is None else result.approximate(f)
        contexts = [(self.frame.bits(a), self._reliability(r)) for a, r in reliability.items()]
        if f is None and not self._sparse and len(self.focal) << len(contexts) > 256:
            reached, limit = set(self._sets), self._focal_limit  # refuse before any arithmetic
            for context, share in contexts:
                if np.any(share < 1):
                    reached.update([bits | context for bits in reached])
                    checks.check_size(len(reached), limit)
        result = self
        for context, share in contexts:
            result = result._transfer(share, full, context).approximate(f)
        return result

    def _reliability(self, share: Any) -> Any:
        if isinstance(share, float | int) and 0 <= share <= 1:
            return float(share)
        share = np.asarray(share, float)
        if not ((share >= 0) & (share <= 1)).all():
            raise ValueError(f"A reliability lies between 0 and 1; got {share}.")
        if share.ndim and share.shape != self._shape:
            raise ValueError(
                "Give one reliability, a mapping from label to reliability, or for a batch one "
                f"for each item; got the shape {share.shape}."
            )
        return share if share.ndim else float(share)

    def condition(self, subset: Subset) -> Self:
        """Return Dempster's conditioning: each set is cut to `subset`, and ∅ is normalised out.

        Parameters
        ----------
        subset : label or iterable of labels
            The set in which the truth is known to lie.
        """
        certain = Mass.from_bits(self.frame, {self.frame.bits(subset): 1.0})
        certain._least = 1.0
        return self._conjoin(certain, True)

    def balloon(self, subset: Subset) -> Self:
        """Return the ballooning extension: each set gains every label outside `subset`.

        Parameters
        ----------
        subset : label or iterable of labels
            The set on which these masses are conditional. This undoes `condition`.
        """
        outside = self.frame.full ^ self.frame.bits(subset)
        return self._move(self.frame, [bits | outside for bits in self._sets])

    def negate(self) -> Self:
        """Return the negation, which has each mass on the complement of its set."""
        full, exact = self.frame.full, self._faint or self.focal
        return self.from_bits(self.frame, {full ^ bits: mass for bits, mass in exact.items()})

    def approximate(self, f: int | None, method: Method = "d1") -> Self:
        """Return the f − 1 heaviest focal sets, with the other masses moved. ∅ keeps its mass.

        Parameters
        ----------
        f : int or None
            The most non-empty focal sets to leave, for each item. None is no limit.
        method : {"d1", "summarisation"}
            Bauer's D1 shares a dropped mass among the smallest kept sets that contain or else meet
            its set, and gives what is left to the union of all the sets. It can raise a belief,
            but makes no impossible label possible. Summarisation gives the dropped masses to the
            union of their own sets, and raises no belief. The first cut loads compiled code.
        """
        checks.check_limit(f)
        if method not in ("d1", "summarisation"):
            raise ValueError(f"Unknown method {method!r}. Choose from {get_args(Method)}.")
        return self if f is None else self._cut(f, method != "d1")

    def _cut(self, f: int, summarise: bool) -> Self:
        raise NotImplementedError

    def _move(self, frame: Frame, targets: Iterable[int]) -> Self:
        """Send the mass of each of `_sets` to its target, a bit set of `frame`."""
        focal: Focal = {}
        for bits, mass in zip(targets, (self._faint or self.focal).values()):  # noqa: B905
            focal[bits] = focal[bits] + mass if bits in focal else mass
        return self.from_bits(frame, focal, self._removed)

    def _transfer(self, share: Any, keep: int, add: int) -> Self:
        """Leave `share` of each mass on its set A, and send the rest to (A ∩ keep) ∪ add."""
        if isinstance(share, float) and share in (0, 1):
            return self if share else self._move(self.frame, [a & keep | add for a in self.focal])
        exact = self._faint or self.focal
        focal, rest = {bits: mass * share for bits, mass in exact.items()}, 1 - share
        if add == keep:  # all the rest goes to one set
            focal[add] = focal.get(add, self._zero) + rest
        else:
            for bits, mass in exact.items():
                target = bits & keep | add
                focal[target] = focal.get(target, 0.0) + mass * rest
        return self.from_bits(self.frame, focal, self._removed)

    # Changing the frame

    def refine(self, frame: Frame, images: Mapping[Any, Subset] | None = None) -> Self:
        """Return the same evidence on a finer frame, or on the same labels in another order.

        Parameters
        ----------
        frame : Frame
            The new frame.
        images : mapping of label to subset, optional
            What the labels stand for there, as in `Refinement`.
        """
        return Refinement(self.frame, frame, images or {})(self)

    def on(self, variable: str) -> Self:
        """Return the masses on the `ProductFrame` of one variable, for `extend` or a `Network`.

        Parameters
        ----------
        variable : str
            The name.
        """
        return self._with(frame=ProductFrame({variable: self.frame}))

    def extend(self, frame: ProductFrame) -> Self:
        """Return the vacuous extension, which says nothing of the new variables (Bordes, Eq. 6).

        Parameters
        ----------
        frame : ProductFrame
            A frame with all the present variables, and others.
        """
        frame._check_names(self._joint.variables)
        return self._carry(frame)

    def project(self, *variables: str) -> Self:
        """Return the marginal of some variables, on their `ProductFrame` (Bordes, Eq. 5).

        Parameters
        ----------
        *variables : str
            The names of those to keep.
        """
        self._joint._check_names(variables)
        return self._carry(ProductFrame({name: self._joint.variables[name] for name in variables}))

    def marginal(self, variable: str) -> Self:
        """Return the marginal of one variable, on that variable's own frame.

        Parameters
        ----------
        variable : str
            Its name.
        """
        return self.project(variable)._with(frame=self._joint.variables[variable])

    def decondition(self, frame: ProductFrame, /, **given: Subset) -> Self:
        """Return a rule: this evidence holds under a condition, and nothing is known otherwise.

        Parameters
        ----------
        frame : ProductFrame
            A frame with the present variables, and those of the condition.
        **given : label or iterable of labels
            The condition B, as the labels that each of its variables may take. A focal set A
            becomes (B × A) ∪ (not B × Ω), as in Bordes, Eq. 8.
        """
        return self.extend(frame).balloon(frame.where(**given))

    @property
    def _joint(self) -> ProductFrame:
        if not isinstance(self.frame, ProductFrame):
            raise ValueError("This evidence has no named variable. Name one with .on('x').")
        return self.frame

    def _carry(self, frame: ProductFrame) -> Self:
        if frame == self.frame:
            return self
        checks.check_size(len(self._sets), checks.focal_limit(len(frame)))
        return self._move(frame, self._joint._carry(self._sets, frame))

    # Reading and writing

    @classmethod
    def from_bits(cls, frame: Frame, focal: Focal, removed: Any = 0.0) -> Self:
        """Return masses that are given by bit set, with no check and no copy.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        focal : dict of int to float or ndarray
            The mass of each bit set, as `Frame.bits` gives them.
        removed : float or ndarray
            The weight of the conflict that normalisation has already taken out.
        """
        new = cls.__new__(cls)
        new.frame, new.focal, new._removed = frame, focal, removed
        for mass in focal.values():  # if the first is not faint, none is
            if type(mass) is Faint:
                new.focal, new._faint = faint.rounded(focal)
            break
        return new

    @classmethod
    def from_table(
        cls, frame: Frame, values: ArrayLike | Mapping[Subset, float], view: View = "m"
    ) -> Self:
        """Return the masses with this `table`. One as small as its rounding error is dropped.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        values : array_like, shape ([items,] 2 ** labels), or mapping
            A value for each of ``frame.subsets()``. A `Mass` also takes a mapping from subsets.
        view : str
            What the values are, as in `table`.
        """
        return cls.from_bits(frame, io.read_table(frame, values, view, cls._batched))

    @classmethod
    def from_weights(
        cls, frame: Frame, weights: Mapping[Subset, Any], *, log: bool = False
    ) -> Self:
        """Return the masses that have these canonical `weights`.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        weights : mapping of subset to float or array_like
            The canonical weights that are not 1. Those of a batch have the shape (items,).
        log : bool
            Whether these are their logarithms.
        """
        return cls.from_bits(frame, io.read_weights(frame, weights, log, cls._batched))

    @classmethod
    def from_pandas(cls, frame: Frame, table: pd.DataFrame | pd.Series) -> Self:
        """Return the masses in a table like that of `to_pandas`, checked as by the constructor.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        table : DataFrame or Series
            For a `Mass`, the columns ``set`` and ``mass``, or masses indexed by set. For a batch,
            a column for each set. Write a set as ``{road, car}``, ``road, car``, ``Ω`` or ``∅``.
        """
        return cls._checked(frame := as_frame(frame), *io.read_pandas(frame, table, cls._batched))

    @classmethod
    def from_csv(cls, frame: Frame, path: str | Path) -> Self:
        """Return the masses in a file from `to_csv`, or however a spreadsheet saved it.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        path : str or Path
            A file with the columns of `from_pandas`. Masses may be percentages.
        """
        frame, read = as_frame(frame), io.read_csv_columns if cls._batched else io.read_csv_rows
        with reading(path := Path(path).expanduser(), "a table of masses"):
            return cls._checked(frame, *read(frame, path))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Return exactly the frame, masses and weight of conflict that `to_json` wrote.

        Parameters
        ----------
        text : str or bytes
            The JSON text.
        """
        stored = io.read_json(text, cls._batched)
        new = cls._checked(stored.frame, stored.sets, stored.masses)._restored(stored)
        return new._with(_removed=new._zero + stored.removed.tolist())

    def _restored(self, stored: io.Stored) -> Self:
        """These masses with the faint ones that were stored, and in the stored shape."""
        raise NotImplementedError

    def to_json(self) -> str:
        """Write the masses as JSON. The labels must be text, numbers, None or tuples of them.

        Returns
        -------
        str
            An object with ``format``, ``frame``, ``focal_sets``, ``masses`` and
            ``removed_conflict_weight``. A batch has a row of masses for each item.
        """
        return io.write_json(self._stored())

    def _stored(self) -> io.Stored:
        raise NotImplementedError

    def to_latex(self) -> str:
        """Return the table of `to_pandas` as LaTeX, which needs the package booktabs."""
        return self.to_pandas().to_latex()  # type: ignore[attr-defined]

    def plot(self, *, ax: Axes | None = None, size: tuple[float, float] | None = None) -> Figure:
        """Return a figure of each label's belief and plausibility, and a `Mass`'s focal sets.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.beliefs import plot_batch, plot_masses

        draw: Any = plot_batch if self._batched else plot_masses
        return draw(self, ax=ax, size=size)

    @classmethod
    def _checked(cls, frame: Frame, sets: list[int], masses: Any) -> Self:
        """Build from bit sets, which may repeat, and from masses that are yet to be checked."""
        raise NotImplementedError

    @property
    def _sets(self) -> Collection[int]:
        return self.focal

    @property
    def _focal_limit(self) -> int:
        return checks.focal_limit(self.frame._size, math.prod(self._shape))

    def _with(self, **changes: Any) -> Self:
        """A shallow copy, with some attributes replaced."""
        new = object.__new__(type(self))
        new.__dict__.update(self.__dict__, **changes)
        return new

    def _check_with(self, other: object) -> None:
        """Refuse another frame, or another number of items."""
        if not isinstance(other, Evidence):
            raise TypeError(
                f"Expected a Mass or a MassBatch, not a {type(other).__name__}. Unpack a list of "
                "sources with *, and make a batch of other mass functions with MassBatch.stack."
            )
        check_same(self.frame, other.frame)
        if self._shape and other._shape and self._shape != other._shape:
            ours, theirs = (io.count(one._shape) for one in (self, other))
            raise ValueError(f"The batches differ: {ours} and {theirs} items.")


class Mass(Evidence):
    """A mass function: how much evidence supports exactly each subset of a frame.

    ``a & b`` is Dempster's rule, ``a | b`` is the disjunctive rule, and `combine` has the others.

    Parameters
    ----------
    frame : Frame or iterable of labels
        The frame of discernment.
    masses : mapping of subset to float
        Each key is a label, a tuple of labels, the frame, or ``()`` for the empty set. The masses
        must sum to 1, within 1e-6.

    Examples
    --------
    >>> frame = Frame(["road", "sidewalk", "car"])
    >>> lidar = Mass(frame, {("road", "sidewalk"): 0.8, frame: 0.2})
    >>> lidar & Mass(frame, {"road": 0.5, frame: 0.5})
    Mass({road}: 0.5, {road, sidewalk}: 0.4, Ω: 0.1)
    >>> lidar.bel("car"), lidar.pl("car")
    (0.0, 0.2)
    """

    def __init__(self, frame: Frame, masses: Mapping[Subset, float]) -> None:
        if not isinstance(frame, Frame):
            frame = Frame(frame)
        known, focal, excess, least = frame._known, {}, -1.0, 1.0
        for subset, mass in masses.items():
            if type(mass) is not float:
                mass = float(mass)
            try:  # a call for each set would cost more than all the rest
                focal[known[subset]] = mass
            except KeyError:
                focal[frame.bits(subset)] = mass
            excess += mass
            if mass < least:
                least = mass
        self.frame, self.focal, self._least = frame, focal, least
        if least > 0.0 and -ROUNDED < excess < ROUNDED and len(focal) == len(masses):
            return
        # Something is wrong or untidy: a set given twice, a mass of 0, or a rounded sum.
        sets, values = [*map(frame.bits, masses.keys())], [m for _, m in masses.items()]
        self.focal, self._least = self._checked(frame, sets, values).focal, 0.0

    @classmethod
    def _checked(cls, frame: Frame, sets: list[int], masses: Any) -> Self:
        checks.check_and_rescale(values := np.array(masses, float))
        focal: Focal = {}
        for bits, mass in zip(sets, values.tolist(), strict=True):
            if mass:
                focal[bits] = focal.get(bits, 0.0) + mass
        return cls.from_bits(frame, focal)

    @classmethod
    def vacuous(cls, frame: Frame) -> Mass:
        """Return total ignorance, which has all the mass on Ω.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        """
        return cls.from_bits(frame, {frame.full: 1.0})

    @classmethod
    def consonant(cls, frame: Frame, contour: ArrayLike) -> Mass:
        """Return the mass function with nested focal sets that has a given contour.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        contour : array_like or mapping
            Each label's plausibility, from 0 to 1. What the highest lacks of 1 is conflict.
        """
        values = np.ravel(io.in_order(contour, frame, "plausibility")).tolist()
        if len(values) != len(frame) or not all(0 <= value <= 1 for value in values):
            raise ValueError(f"A contour has {len(frame)} values from 0 to 1; got {values}.")
        focal, bits, level = {}, 0, 1.0
        for plausibility, i in sorted(zip(values, range(len(values)), strict=True), reverse=True):
            if level > plausibility:
                focal[bits] = level - plausibility
            bits, level = bits | 1 << i, float(plausibility)
        return cls.from_bits(frame, focal | {bits: level} if level else focal)

    @classmethod
    def from_pignistic(cls, frame: Frame, probabilities: ArrayLike) -> Mass:
        """Return the least committed mass function with a given BetP. Its sets are nested.

        Parameters
        ----------
        frame : Frame
            The frame of discernment.
        probabilities : array_like or mapping
            Each label's probability.
        """
        values = io.in_order(probabilities, frame, "probability")
        if len(values) != len(frame):
            raise ValueError(f"Give {len(frame)} probabilities; got {len(values)}.")
        singletons = Mass(frame, dict(zip(frame.labels, values, strict=True))).focal
        ranked = sorted(singletons, key=singletons.__getitem__, reverse=True)
        levels = [*map(singletons.__getitem__, ranked), 0.0]
        focal, bits = {}, 0
        for i, label in enumerate(ranked):
            bits |= label
            if step := levels[i] - levels[i + 1]:
                focal[bits] = (i + 1) * step
        return cls.from_bits(frame, focal)

    def items(self) -> list[tuple[tuple[Any, ...], float]]:
        """Return a list of each focal set's labels and mass, heaviest first."""
        return [(self.frame.members(bits), mass) for bits, mass in self._ranked().items()]

    def to_pandas(self, *views: str) -> pd.DataFrame:
        """Return a DataFrame with a row for each focal set, heaviest first.

        Parameters
        ----------
        *views : {"bel", "pl", "q"}
            Columns to add after ``mass``.
        """
        from evgram.belief.tables import Table

        if unknown := [view for view in views if view not in ("bel", "pl", "q")]:
            raise ValueError(f"Unknown views {unknown}. Choose from 'bel', 'pl' and 'q'.")
        sets = [[*labels] for labels, _ in self.items()]
        columns = {view: [*map(getattr(self, view), sets)] for view in ("mass", *views)}
        return Table(columns, io.write_sets(self.frame, self._ranked())).rename_axis("set")

    def to_csv(self, path: str | Path) -> None:
        """Write the focal sets and their masses, heaviest first.

        Parameters
        ----------
        path : str or Path
            The file to write or replace.
        """
        ranked = self._ranked()
        rows = zip(io.write_sets(self.frame, ranked), ranked.values(), strict=True)
        io.write_csv(path, ["set", "mass"], rows)

    def _ranked(self) -> dict[int, float]:
        focal = ((bits, float(mass)) for bits, mass in self.focal.items() if mass)
        return dict(sorted(focal, key=lambda item: (-item[1], item[0])))

    def _conjoin(self, other: Evidence, normalise: bool) -> Any:
        if other._batched:
            return other._conjoin(self, normalise)
        if other.frame is not self.frame:
            self._check_with(other)
        least = self._least * other._least
        if least < UNDERFLOW and (least := self._smallest() * other._smallest()) < UNDERFLOW:
            return self._conjoin_faint(other, normalise)
        new = object.__new__(type(self))
        new.frame, new._least, new._removed = self.frame, least, self._removed + other._removed
        new.focal, total = products.of_floats(self.focal, other.focal, self.frame._size, normalise)
        if normalise and total < 1 - ROUNDED:
            if not total:
                raise checks.TotalConflictError
            new._removed -= math.log(total)
        return new

    def _stored(self) -> io.Stored:
        logs = {0: self._faint_logs} if self._faint else {}
        return io.Stored(self.frame, [*self.focal], [*self.focal.values()], self._removed, logs)

    def _restored(self, stored: io.Stored) -> Self:
        return self._with_logs(stored.logs[0]) if stored.logs else self

    @property
    def _faint_logs(self) -> Focal:
        """The logarithms of the masses that a float does not hold."""
        return {a: m.log for a, m in (self._faint or {}).items() if self.focal[a] < UNDERFLOW}

    def _with_logs(self, logs: Focal) -> Self:
        """The inverse of `_faint_logs`."""
        exact = faint.as_faint(self.focal) | {bits: Faint(log) for bits, log in logs.items()}
        focal = dict.fromkeys(exact, 0.0) | self.focal
        return self._with(focal=focal, _faint=exact, _least=0.0)

    def _cut(self, f: int, summarise: bool) -> Self:
        if len(self.focal) <= f:
            return self
        from evgram.belief.compiled import cut  # Numba is slow to import

        sets = transforms.to_words(self.focal, len(self.frame))
        sets, masses = cut((sets, np.array([*self.focal.values()], float)), f, summarise)
        focal = dict(zip(transforms.from_words(sets), masses.tolist(), strict=True))
        return self.from_bits(self.frame, focal, self._removed)

    def __getitem__(self, subset: Subset) -> float:
        return self.focal.get(self.frame.bits(subset), 0.0)

    def __iter__(self) -> Any:
        raise TypeError("A Mass is not a sequence. Its focal sets and masses are in .items().")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mass) and self._value() == other._value()

    def __hash__(self) -> int:
        return hash(self._value())

    def _value(self) -> tuple[Any, ...]:
        masses = frozenset(item for item in self.focal.items() if item[1])
        return self.frame, masses, frozenset(self._faint_logs.items()), self._removed

    def __str__(self) -> str:
        ranked, describe = self._ranked().items(), self.frame.describe
        return io.listed((f"{describe(bits)}: {mass:.4g}" for bits, mass in ranked), len(ranked))

    def __repr__(self) -> str:
        return f"Mass({self})"

    def _repr_html_(self) -> str:
        """The heaviest focal sets, and in a small frame the labels that are not among them."""
        frame, ranked, rows, notes = self.frame, self._ranked(), [], [io.BAR_LEGEND]
        singletons = [1 << i for i in range(len(frame))] if len(frame) <= 8 else []
        shown = dict.fromkeys([*ranked][: io.MAX_ROWS] + singletons)
        for bits in shown:
            mass, bel, pl = (f([*frame.members(bits)]) for f in (self.mass, self.bel, self.pl))
            numbers = (f"{number:.4g}" for number in (mass, bel, pl))
            rows.append([io.html_text(frame.describe(bits)), *numbers, io.html_bar(bel, pl, 160)])
        if hidden := [mass for bits, mass in ranked.items() if bits not in shown]:
            notes.append(f"{len(hidden):,} more focal sets hold {sum(hidden):.4g}.")
        if self._removed > 1e-9:
            notes.append(f"Weight of conflict: {self.conflict_weight:.4g}.")
        return io.html_table(["set", "mass", "bel", "pl", ""], rows, " ".join(notes))


def _pessimism(by: Any) -> float:
    """The weight that a criterion puts on the worst case."""
    weight = {"plausibility": 0.0, "belief": 1.0}.get(by, np.nan) if isinstance(by, str) else by
    if not 0 <= weight <= 1:
        raise ValueError(f"Decide by one of {list(_SCORES)}, or a number from 0 to 1; got {by!r}.")
    return weight
