"""The reversible jumps that form a whole from its parts, and dissolve it.

The objects stay as they are, but may change their roles. A jump starts from one object. It picks
some nodes that touch, among them the root above that object, and offers them every reading as one
whole. Or it offers the parts of that root their freedom, each in any role.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress, pairwise

import numpy as np

from evgram.belief import Floats
from evgram.grammar.objects import Objects, Tree, leaves
from evgram.grammar.symbols import Path
from evgram.scene import Ints

AGAINST = 3.0  # no object is made a part if its segments weigh more against that, on average

Parts = tuple[Tree, ...]


@dataclass(eq=False)
class Composer:
    """A Markov chain on the wholes that some objects form. It changes `roles` in place."""

    objects: Objects
    doubt: Floats  # (objects, roles) the mean cost of the evidence
    roles: Ints
    wholes: Sequence[Tree]  # to start from
    rng: np.random.Generator
    _fits: dict[object, list[Path]] = field(default_factory=dict)
    _readings: dict[object, list[tuple[Path, ...]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.symbols, graph = self.objects.problem.grammar.symbols, self.objects.graph
        self.root: list[Tree] = list(range(len(self.roles)))  # above each object
        target = graph.target.tolist()
        self.around = [{*target[a:b]} for a, b in pairwise(graph.start.tolist())]
        self._plant(self.wholes)
        nested = np.array([len(role) > 1 for role in self.symbols.roles])
        self._likely = self.doubt - self.doubt.min(axis=1, keepdims=True) <= AGAINST
        self.active = np.flatnonzero((self._likely & nested).any(axis=1)).tolist()

    def forest(self) -> list[Tree]:
        """The wholes that are in no other."""
        return [tree for tree in dict.fromkeys(self.root) if isinstance(tree, tuple)]

    def assemble(self) -> None:
        """Form each whole that lowers the energy, the best first. Then recast the stray parts."""
        while True:
            offers = {parts for leaf in self.active for parts in self._groups(self.root[leaf])}
            gains = sorted(((self._gain(parts), parts) for parts in offers), key=_by_gain)
            formed = False
            for _, parts in gains:
                free = all(self.root[leaves(part)[0]] == part for part in parts)
                if free and self._gain(parts) > 1e-9:
                    self._place(parts, self._options(parts)[int(self._bound(parts).argmin())])
                    self._plant([parts])
                    formed = True
            if not formed:
                break
        for leaf in self.active:
            if self.root[leaf] == leaf and len(self.symbols.roles[self.roles[leaf]]) > 1:
                costs = self._alone(leaf, (leaf,))
                self._place((leaf,), [min(costs, key=costs.__getitem__)])

    def sweep(self, temperature: float) -> None:
        """Offer one jump from each object that could be a part."""
        for leaf in self.active:
            if offers := self._offers(leaf):
                self._jump(leaf, offers[self.rng.integers(len(offers))], len(offers), temperature)

    def _jump(self, leaf: int, parts: Parts, offers: int, temperature: float) -> None:
        """Form or dissolve one whole, by Metropolis-Hastings."""
        dissolving, before = self.root[leaf] == parts, self._paths(parts)
        if dissolving and before not in self._options(parts):
            return
        alone = [self._alone(part, parts) for part in parts]
        free = [-np.array([*costs.values()]) / temperature for costs in alone]
        bound = -self._bound(parts) / temperature
        if dissolving:
            self._place(parts, [[*x][self._draw(y)] for x, y in zip(alone, free, strict=True)])
        # The parts' roles are drawn as if they did not touch, which this ratio makes up for.
        log_sum = np.logaddexp.reduce
        ratio = log_sum(bound) - sum(map(log_sum, free)) + self._between(parts) / temperature
        if not dissolving:
            if ratio == -np.inf:
                return
            self._place(parts, self._options(parts)[self._draw(bound)])
        self._plant(parts if dissolving else [parts])
        ratio = (-ratio if dissolving else ratio) + np.log(offers / len(self._offers(leaf)))
        if -ratio > self.rng.standard_exponential():
            self._place(parts, before)
            self._plant([parts] if dissolving else parts)

    def _draw(self, log_odds: Floats) -> int:
        return int(np.argmax(log_odds + self.rng.gumbel(size=len(log_odds))))

    def _plant(self, trees: Sequence[Tree]) -> None:
        for tree in trees:
            for leaf in leaves(tree):
                self.root[leaf] = tree

    def _paths(self, parts: Parts) -> tuple[Path, ...]:
        return tuple(self.objects.path_of(part, self.roles) for part in parts)

    def _place(self, parts: Parts, paths: Sequence[Path]) -> None:
        for part, path in zip(parts, paths, strict=True):
            self.roles[leaves(part)] = self._moved(part, path)

    def _moved(self, tree: Tree, path: Path) -> list[int]:
        """The roles of a node's objects, if the node had this path."""
        depth, symbols = len(self.objects.path_of(tree, self.roles)), self.symbols
        below = (symbols.roles[role][depth:] for role in self.roles[leaves(tree)])
        return [symbols.role_number[path + rest] for rest in below]

    def _places(self, tree: Tree) -> list[Path]:
        """Every path that a node can have. A whole keeps its name, and moves to another place."""
        if not isinstance(tree, tuple):
            return self.symbols.roles
        name = self.objects.path_of(tree, self.roles)[-1][-1]
        return [path for path in self.symbols.whole_paths if path[-1][-1] == name]

    def _fitting(self, tree: Tree) -> list[Path]:
        """Those that lie in a whole, and that the evidence allows."""
        key = (tree, self.roles[leaves(tree)].tobytes()) if isinstance(tree, tuple) else tree
        if key not in self._fits:
            places, likely = self._places(tree), self._likely[leaves(tree)]
            if isinstance(tree, tuple):
                fits = [likely[range(len(likely)), self._moved(tree, x)].all() for x in places]
            else:
                fits = likely[0].tolist()
            self._fits[key] = [path for path in compress(places, fits) if len(path) > 1]
        return self._fits[key]

    def _options(self, parts: Parts, complete: bool = True) -> list[tuple[Path, ...]]:
        """The `readings` of some nodes as a whole, or if not `complete`, as some of its parts."""
        fitting = [*map(self._fitting, parts)]
        if (key := (complete, *map(id, fitting))) not in self._readings:  # `_fits` keeps them all
            self._readings[key] = [*self.symbols.readings(fitting, complete)]
        return self._readings[key]

    def _offers(self, leaf: int) -> list[Parts]:
        root = self.root[leaf]
        return [*self._groups(root), *[root] * isinstance(root, tuple)]  # type: ignore[list-item]

    def _groups(self, root: Tree) -> Iterator[Parts]:
        """Each connected set of roots that holds this one, and could be one whole's parts."""
        grown: dict[Parts, None] = {(root,): None}
        while grown:
            larger = {
                tuple(sorted([*parts, other], key=lambda tree: leaves(tree)[0])): None
                for parts in grown
                for other in dict.fromkeys(self.root[j] for j in sorted(self._beside(parts)))
                if self._fitting(other)
            }
            grown = {parts: None for parts in larger if self._options(parts, complete=False)}
            yield from filter(self._options, grown)

    def _beside(self, tree: Tree) -> set[int]:
        """The objects that touch a node from outside."""
        return set().union(*(self.around[leaf] for leaf in leaves(tree))) - {*leaves(tree)}

    @cached_property
    def _pair(self) -> dict[tuple[int, int], Floats]:
        """The cost of two objects that touch, by their roles. Stuff of one role would be one."""
        apart = np.diag(np.where(self.symbols.things, 0, np.inf))
        pairs = zip(self.objects.pairs.tolist(), self.objects.pair_costs + apart, strict=True)
        return {key: x for (i, j), cost in pairs for key, x in [((i, j), cost), ((j, i), cost.T)]}

    def _alone(self, tree: Tree, among: Parts) -> dict[Path, float]:
        """The cost of a node at each path, as a root, given all that is outside `among`."""
        members, inside, places = leaves(tree), {*leaves(among)}, self._places(tree)
        costs = self.objects.role_costs[members].copy()
        for row, i in zip(costs, members, strict=True):
            for j in self.around[i] - inside:
                row += self._pair[i, j][:, self.roles[j]]
        if not isinstance(tree, tuple):
            return dict(zip(places, costs[0].tolist(), strict=True))
        found, roles = {}, self.roles.copy()
        for path in places:
            roles[members] = self._moved(tree, path)
            own = costs[range(len(members)), roles[members]].sum()
            found[path] = float(own + self.objects.tree_cost(tree, roles))
        return found

    def _between(self, parts: Parts) -> float:
        """The cost of the boundaries and relations between some roots."""
        part_of = {leaf: n for n, part in enumerate(parts) for leaf in leaves(part)}
        pairs = ((i, j) for i in part_of for j in self.around[i] if part_of.get(j, 0) > part_of[i])
        return sum(self._pair[i, j][self.roles[i], self.roles[j]] for i, j in pairs)

    def _bound(self, parts: Parts) -> Floats:
        """The cost of some roots as one whole, under each of their `_options`."""
        alone, before = [self._alone(part, parts) for part in parts], self._paths(parts)
        costs = []
        for reading in self._options(parts):
            self._place(parts, reading)
            cost = sum(x[path] for x, path in zip(alone, reading, strict=True))
            fused = self._between(parts) == np.inf
            costs.append(np.inf if fused else cost + self.objects.whole_cost(parts, reading))
        self._place(parts, before)
        return np.array(costs)

    def _gain(self, parts: Parts) -> float:
        """By how much the best whole of some roots would lower the energy."""
        pairs = zip(parts, self._paths(parts), strict=True)
        now = sum(self._alone(part, parts)[path] for part, path in pairs) + self._between(parts)
        return now - float(self._bound(parts).min())


def _by_gain(offer: tuple[float, Parts]) -> tuple[float, list[int]]:
    return -offer[0], leaves(offer[1])
