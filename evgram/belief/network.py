"""Evidential networks (Bordes 2.4 and 4.4), solved by variable elimination or by messages."""

from __future__ import annotations

import heapq
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from evgram.belief.checks import Floats, FocalLimitError, TotalConflictError, check_limit
from evgram.belief.frame import Frame, ProductFrame, Subset
from evgram.belief.io import listed
from evgram.belief.mass import Mass
from evgram.belief.transforms import Words, from_words, to_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Bucket = list[tuple[Mass, str | None]]  # masses, and the eliminated variable that sent each

MAX_MESSAGE_PAIRS = 2**22  # of focal sets with no `f`, in each of the many steps of messages
_VACUOUS = Mass.vacuous(ProductFrame({}))


class Network:
    """Independent mass functions, each on a few named variables.

    Queries eliminate the variables, those with the fewest neighbours first. That is exact, and
    needs each product frame on the way to have at most 2²⁰ elements.

    Parameters
    ----------
    masses : iterable of Mass, or mapping of str to Mass
        Mass functions on product frames. A mapping also names them, for the drawing.

    Examples
    --------
    >>> yes_no = Frame(["yes", "no"])
    >>> joint = ProductFrame({"rain": yes_no, "wet": yes_no})
    >>> rule = Mass(yes_no, {"yes": 1}).on("wet").decondition(joint, rain="yes")
    >>> rain = Mass(yes_no, {"yes": 0.75, yes_no: 0.25}).on("rain")
    >>> Network([rule, rain]).marginal("wet")
    Mass({yes}: 0.75, Ω: 0.25)
    """

    def __init__(self, masses: Iterable[Mass] | Mapping[str, Mass]) -> None:
        named = masses.items() if isinstance(masses, Mapping) else enumerate(masses, 1)
        pairs = [(f"m{name}" if isinstance(name, int) else name, mass) for name, mass in named]
        self.names = tuple(name for name, _ in pairs)
        self.masses = tuple(mass for _, mass in pairs)
        self.variables: dict[str, Frame] = {}
        for mass in self.masses:
            if not isinstance(mass, Mass):
                raise TypeError(f"A network holds Mass objects, not a {type(mass).__name__}.")
            for name, frame in _scope(mass).items():
                if self.variables.setdefault(name, frame) != frame:
                    raise ValueError(f"The variable {name!r} is given two different frames.")

    def observe(self, /, **values: Subset) -> Network:
        """Return a new network, with the certainty that some variables have some labels.

        Parameters
        ----------
        **values : label or iterable of labels
            What was observed of each named variable.
        """
        network = Network(self.masses)
        network.names = self.names
        for name, subset in values.items():
            frame = self._frame(name)
            network.names += (frame.describe(bits := frame.bits(subset)),)
            network.masses += (Mass.from_bits(frame, {bits: 1.0}).on(name),)
        return network

    def marginal(self, variable: str, f: int | None = None) -> Mass:
        """Return all the evidence about one variable, normalised. `unnormalise` shows conflict.

        Parameters
        ----------
        variable : str
            Its name.
        f : int, optional
            Cut each combination to so many focal sets, by D1.
        """
        return self.joint(variable, f=f).marginal(variable)

    def joint(self, *variables: str, f: int | None = None) -> Mass:
        """Return all the evidence about several variables together, on their `ProductFrame`.

        Parameters
        ----------
        *variables : str
            Their names, in the order that the result is to have.
        f : int, optional
            Cut each combination to so many focal sets, by D1.
        """
        frame = ProductFrame({name: self._frame(name) for name in variables})
        return self._solve(variables, f).extend(frame)

    def marginals(self, f: int | None = None) -> dict[str, Mass]:
        """Return a dict of each variable's `marginal`, from one pass up and one down.

        Parameters
        ----------
        f : int, optional
            Cut each combination to so many focal sets, by D1.
        """
        buckets, found = self._collect((), f), {}
        from_above: dict[str | None, Mass] = {None: _VACUOUS}

        def join(a: Mass, b: Mass) -> Mass:
            return _eliminate((a, b), None, f)

        # Each bucket sends back to each of its senders what all the others told it.
        for name, bucket in reversed(buckets.items()):
            own = [mass for mass, sender in bucket if sender is None]
            sent = [(mass, sender) for mass, sender in bucket if sender is not None]
            start = _eliminate((from_above[name], *own), None, f)
            before = list(accumulate((mass for mass, _ in sent), join, initial=start))
            whole, after = before.pop(), _VACUOUS
            if name is not None:
                found[name] = whole.marginal(name)
            for mass, sender in reversed(sent):
                others = join(before.pop(), after)
                shared = (v for v in _scope(others) if v in _scope(mass))
                from_above[sender] = others.project(*shared)
                after = join(after, mass) if before else after
        return {name: found[name] for name in self.variables}

    def conflict_weight(self, f: int | None = None) -> float:
        """Return W = −log(1 − K) of the whole network, which is infinite in total conflict.

        Parameters
        ----------
        f : int, optional
            Cut each combination to so many focal sets, by D1.
        """
        try:
            return float(self._solve((), f).conflict_weight)
        except TotalConflictError:
            return math.inf

    def conflict(self, f: int | None = None) -> float:
        """Return K, the mass that the conjunctive combination of the whole network leaves on ∅.

        Parameters
        ----------
        f : int, optional
            Cut each combination to so many focal sets, by D1.
        """
        return -math.expm1(-self.conflict_weight(f))

    def plot(self, *, ax: Axes | None = None, size: tuple[float, float] | None = None) -> Figure:
        """Return a figure of up to 400 variables and masses, with each mass drawn as a band.

        Parameters
        ----------
        ax, size : optional
            As in `viz.plot_lines`.
        """
        from evgram.viz.beliefs import plot_network

        return plot_network(self, ax=ax, size=size)

    def _frame(self, variable: str) -> Frame:
        if variable not in self.variables:
            raise ValueError(f"{variable!r} is not among the variables {list(self.variables)}.")
        return self.variables[variable]

    def _solve(self, keep: Collection[str], f: int | None) -> Mass:
        return _eliminate(tuple(mass for mass, _ in self._collect(keep, f)[None]), None, f)

    def _collect(self, keep: Collection[str], f: int | None) -> dict[str | None, Bucket]:
        """Eliminate all variables but `keep`. Give their buckets, and under None what is left."""
        sizes = {name: len(frame) for name, frame in self.variables.items()}
        order = elimination_order(map(_scope, self.masses), sizes, keep)
        rank = {name: i for i, (name, _) in enumerate(order)}
        buckets: dict[str | None, Bucket] = {name: [] for name in [*rank, None]}

        def place(mass: Mass, sender: str | None) -> None:
            first = min(rank.keys() & _scope(mass), key=rank.__getitem__, default=None)
            buckets[first].append((mass, sender))

        for mass in self.masses:
            place(mass, None)
        for name in rank:
            place(_eliminate(tuple(mass for mass, _ in buckets[name]), name, f), name)
        return buckets

    def __repr__(self) -> str:
        pairs = zip(self.names, self.masses, strict=True)
        texts = (f"{name}({', '.join(_scope(mass))})" for name, mass in pairs)
        return f"Network({listed(texts, len(self.masses))})"


def elimination_order(
    scopes: Iterable[Iterable[str]], sizes: Mapping[str, int], keep: Collection[str] = ()
) -> Iterator[tuple[str, int]]:
    """Each variable but `keep`, fewest neighbours first, and the size of the frame it needs."""
    around = {name: {name} for name in sizes}
    for scope in map(set, scopes):
        for name in scope:
            around[name] |= scope
    position = {name: i for i, name in enumerate(sizes)}
    queue = sorted((len(around[name]), position[name], name) for name in sizes)
    while queue:
        count, _, name = heapq.heappop(queue)
        if name in keep or name not in around or count != len(around[name]):
            continue
        clique = around.pop(name)
        yield name, math.prod(sizes[member] for member in clique)
        clique.remove(name)
        for other in clique:
            around[other] |= clique
            around[other].remove(name)
            heapq.heappush(queue, (len(around[other]), position[other], other))


@lru_cache(maxsize=1024)  # a network that differs a little from the last reuses most steps
def _eliminate(masses: tuple[Mass, ...], name: str | None, f: int | None) -> Mass:
    """Combine mass functions, on a frame that grows as needed, and marginalise one variable out."""
    result = _VACUOUS
    for mass in sorted(masses, key=lambda mass: len(mass.frame)):
        frame = ProductFrame(_scope(result) | _scope(mass))
        result = (result.extend(frame) & mass.approximate(f).extend(frame)).approximate(f)
    return result.project(*(variable for variable in _scope(result) if variable != name))


def _scope(mass: Mass) -> dict[str, Frame]:
    return mass._joint.variables


def pass_messages(
    unary: Sequence[Mass], edges: NDArray[np.integer], pairwise: Floats, f: int | None
) -> list[Mass]:
    """Approximate the marginals of a network that is too large for elimination.

    Each variable has a `unary` mass function, all on one frame. Each of the distinct `edges`
    (edges, 2) has the consonant one of its `pairwise` contour (edges, labels, labels). Messages go
    once to the root of a breadth-first order and once back, each cut to `f` focal sets by D1. On a
    tree with no limit, that is exact.
    """
    from scipy.sparse import coo_array, csgraph  # SciPy and Numba are slow to import

    from evgram.belief.compiled import Packed, d1, dempster, message

    check_limit(f)
    frame = unary[0].frame
    vacuous: Packed = (to_words([frame.full], len(frame)), np.ones(1))

    def limit(sets: Words, masses: Floats) -> Packed:
        if f is None or len(masses) <= f:
            return sets, masses
        return d1(sets, masses, np.argsort(-masses, kind="stable"), f)

    def fuse(a: Packed, b: Packed) -> Packed:
        if f is None and len(a[1]) * len(b[1]) > MAX_MESSAGE_PAIRS:
            raise FocalLimitError("The messages have too many focal sets.")
        return limit(*dempster(a, b))

    def send(belief: Packed, contour: Floats) -> Packed:
        return limit(*message(belief, contour))

    rules: list[dict[int, Floats]] = [{} for _ in unary]
    for (i, j), contour in zip(edges.tolist(), pairwise, strict=True):
        rules[i][j], rules[j][i] = np.ascontiguousarray(contour), np.ascontiguousarray(contour.T)
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(unary),) * 2).tocsr()
    leaves_first = csgraph.reverse_cuthill_mckee(graph).tolist()

    own = [limit(to_words(x.focal, len(frame)), np.array([*x.focal.values()])) for x in unary]
    beliefs, from_above = list(own), [vacuous] * len(own)
    upward: dict[tuple[int, int], Packed] = {}
    done = set()
    for i in leaves_first:
        done.add(i)
        for j in sorted(rules[i].keys() - done):
            upward[i, j] = send(beliefs[i], rules[i][j])
            beliefs[j] = fuse(beliefs[j], upward[i, j])

    for i in reversed(leaves_first):
        children = [j for j in rules[i] if (j, i) in upward]
        before = list(accumulate((upward[j, i] for j in children), fuse, initial=from_above[i]))
        # A variable's own evidence comes last, where repeated cuts cannot wear it down.
        beliefs[i], after = fuse(before.pop(), own[i]), vacuous
        for j in reversed(children):
            without_j = fuse(fuse(before.pop(), after), own[i])
            from_above[j] = fuse(from_above[j], send(without_j, rules[i][j]))
            after = fuse(after, upward[j, i])

    if not all(len(masses) for _, masses in beliefs):
        raise TotalConflictError
    return [
        Mass.from_bits(frame, dict(zip(from_words(sets), masses.tolist(), strict=True)))
        for sets, masses in beliefs
    ]
