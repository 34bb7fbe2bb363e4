"""Slow, plain answers to check against: sets of labels, exact fractions, and enumeration."""

import itertools
import math
from collections import defaultdict
from fractions import Fraction

import numpy as np

from evgram import Mass


def random_masses(rng, labels, count):
    """Fractions on `count` random non-empty subsets, and on the frame."""
    labels, weights = list(labels), defaultdict(int)
    weights[frozenset(labels)] = int(rng.integers(1, 9))
    for _ in range(count):
        picked = rng.permutation(len(labels))[: rng.integers(1, len(labels) + 1)]
        weights[frozenset(labels[i] for i in picked)] += int(rng.integers(1, 9))
    return {subset: Fraction(n, sum(weights.values())) for subset, n in weights.items()}


def conjunctive(*sources):
    result = sources[0]
    for source in sources[1:]:
        product = defaultdict(int)
        for (a, x), (b, y) in itertools.product(result.items(), source.items()):
            product[a & b] += x * y
        result = product
    return dict(result)


def normalised(masses):
    total = sum(mass for subset, mass in masses.items() if subset)
    return {subset: mass / total for subset, mass in masses.items() if subset}


def as_sets(mass: Mass):
    return {frozenset(labels): value for labels, value in mass.items()}


def assert_masses(mass, expected, tolerance=1e-9):
    """A string key of `expected` is a set of one-letter labels."""
    found, expected = as_sets(mass), {frozenset(key): value for key, value in expected.items()}
    for subset in found.keys() | expected.keys():
        assert abs(found.get(subset, 0) - expected.get(subset, 0)) < tolerance, (subset, found)


def brute_force(network):
    """K and every marginal, by combining all the masses on the joint frame of all variables."""
    names = list(network.variables)
    worlds = list(itertools.product(*network.variables.values()))
    sources, kept = [], 1.0
    for mass in network.masses:
        columns = [names.index(name) for name in mass.frame.variables]
        cylinders = {}
        for subset, value in as_sets(mass).items():
            inside = (tuple(world[c] for c in columns) in subset for world in worlds)
            cylinders[frozenset(np.flatnonzero(list(inside)).tolist())] = value
        sources.append(normalised(cylinders))
        kept *= math.exp(-mass.conflict_weight)
    joint = conjunctive(*sorted(sources, key=len))
    marginals = {name: defaultdict(float) for name in names}
    for subset, value in normalised(joint).items():
        for column, name in enumerate(names):
            marginals[name][frozenset(worlds[w][column] for w in subset)] += value
    return 1 - kept * (1 - joint.get(frozenset(), 0)), marginals


def connected_partitions(nodes, edges):
    """Every partition into connected groups, numbered in the order of their first nodes."""
    found = set()
    for joins in itertools.product([False, True], repeat=len(edges)):
        group = list(range(nodes))
        for i, j in itertools.compress(edges, joins):
            a, b = sorted((group[i], group[j]))
            group = [a if g == b else g for g in group]
        found.add(tuple(np.unique(group, return_inverse=True)[1].tolist()))
    return sorted(found)
