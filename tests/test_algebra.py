"""Seeded random mass functions, against the slow definitions in exact fractions."""

import math
from fractions import Fraction

import exact
import numpy as np
import pytest
from exact import as_sets, assert_masses, moved, normalised, random_masses

from evgram import (
    Coarsening,
    Frame,
    Mass,
    MassBatch,
    ProductFrame,
    Refinement,
    combine,
    fit_reliability,
    generalised_bayes,
)
from evgram.belief.batch import SparseBatch
from evgram.belief.rules import RULES

seeds = pytest.mark.parametrize("seed", range(3))
ITEMS = 3


@pytest.fixture(params=["single", "batch", "sparse"])
def build(request):
    """Evidence from exact masses for each item, and a way to take each item's part of an answer."""

    def make(frame, items):
        masses = [Mass(frame, item) for item in items]
        if request.param == "single":
            return masses[0]
        batch = MassBatch.stack(masses)
        return SparseBatch.of(batch) if request.param == "sparse" else batch

    make.each = (lambda answer: [answer]) if request.param == "single" else list
    return make


def draw(rng, frame, count, empty=False):
    items = [random_masses(rng, frame, count) for _ in range(ITEMS)]
    half = [{a: m / 2 for a, m in item.items()} | {frozenset(): Fraction(1, 2)} for item in items]
    return half if empty else items


def frame_of(size):
    return Frame(f"class {n}" for n in range(size))


def close(values):
    return pytest.approx(np.array(values, float), abs=1e-11, rel=1e-9)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(("size", "sources"), [(2, 4), (3, 1), (3, 2), (5, 3), (40, 2), (150, 3)])
def test_rules(build, rule, size, sources):
    rng, frame = np.random.default_rng(size), frame_of(size)
    dense = rule in ("cautious", "bold")  # the slow weights go through every subset
    small = frame_of(min(size, 4)) if dense else frame
    drawn = [draw(rng, small, 4, empty=rule == "bold" or n == 2) for n in range(sources)]
    if dense:  # so they are taken on four labels, each of which then stands for many
        blocks = {label: frame.labels[i :: len(small)] for i, label in enumerate(small)}
    whole = frozenset(small)

    def lift(masses):
        return moved(masses, lambda a: (x for c in a for x in blocks[c])) if dense else masses

    evidence = [build(frame, map(lift, items)) for items in drawn]
    if sources > 2:  # a single mass function broadcasts
        drawn[0], evidence[0] = drawn[0][:1] * ITEMS, Mass(frame, lift(drawn[0][0]))
    for i, result in enumerate(build.each(combine(*evidence, rule=rule))):
        expected = lift(exact.combined([items[i] for items in drawn], whole, rule))
        assert_masses(result, expected)
        assert as_sets(result).keys() == {a for a, m in expected.items() if m}


@pytest.mark.parametrize(
    ("size", "count"),
    [(2, 9), (3, 40), (4, 12), (6, 400), (7, 60), (14, 14), (20, 30), (63, 20), (64, 20)],
)
def test_every_way_to_a_product(build, size, count):
    rng, frame = np.random.default_rng(size), frame_of(size)
    one, two = draw(rng, frame, count), draw(rng, frame, count, empty=True)
    pair = build(frame, one), build(frame, two)
    results = build.each(combine(*pair, rule="conjunctive")), build.each(combine(*pair))
    for a, b, joint, fused in zip(one, two, *results, strict=False):
        expected = exact.conjunctive(*({s: float(m) for s, m in x.items()} for x in (a, b)))
        assert_masses(joint, expected, 1e-13)
        assert_masses(fused.unnormalise(), expected, 1e-13)
        assert as_sets(fused).keys() == normalised(expected).keys()
        assert joint.conflict_weight == pytest.approx(fused.conflict_weight)


@pytest.mark.parametrize(("size", "count"), [(12, 4095), (13, 700), (30, 600)])
def test_commonalities_multiply_in_large_products(size, count):
    rng, frame = np.random.default_rng(size), Frame(range(size))
    pool = rng.choice(2 ** min(size, 16), (2, count)) << max(size - 16, 0) if count < 4095 else None
    a, b = (
        Mass.from_bits(frame, dict(zip(s, rng.dirichlet(np.ones(len(s))).tolist(), strict=True)))
        for s in ([range(1, 4096)] * 2 if pool is None else map(set, pool.tolist()))
    )
    joint = combine(a, b, rule="conjunctive")
    for subset in (rng.choice(range(size - 12, size), n).tolist() for n in [0, 1, 2, 3, 4, 6]):
        assert joint.q(subset) == pytest.approx(a.q(subset) * b.q(subset), rel=1e-10)


def test_pcr6_of_many_sources(build):
    rng, frame = np.random.default_rng(0), frame_of(4)
    drawn = [draw(rng, frame, 8) for _ in range(5)]
    drawn[0] = [{a: m**6 / sum(x**6 for x in s.values()) for a, m in s.items()} for s in drawn[0]]
    result = build.each(combine(*(build(frame, items) for items in drawn), rule="pcr6"))[0]
    sources = [{a: float(m) for a, m in items[0].items()} for items in drawn]
    assert math.prod(map(len, sources)) > 2000  # so that it takes the integral
    assert_masses(result, exact.combined(sources, frozenset(frame), "pcr6"), 1e-11)


@seeds
@pytest.mark.parametrize("size", [1, 3, 9, 150])
def test_views(build, size, seed):
    rng, frame = np.random.default_rng(seed), frame_of(size)
    items, others = draw(rng, frame, 12, empty=seed == 0), draw(rng, frame, 3)
    evidence, count = build(frame, items), len(build.each(range(ITEMS)))

    def expect(answer, definition):
        assert np.array(build.each(answer)) == close([definition(m) for m in items[:count]])

    for subset in [*items[0], frozenset(frame.labels[:2]), frozenset()]:
        for view in "bel", "pl", "q":
            expect(getattr(evidence, view)(subset), lambda m: getattr(exact, view)(m, subset))  # noqa: B023
        expect(evidence[subset], lambda m: m.get(subset, 0))  # noqa: B023

    def contour(m):
        return [exact.pl(m, {label}) for label in frame]

    expect(evidence.contour(), contour)
    expect(evidence.pignistic(), lambda m: exact.pignistic(m, frame))
    expect(evidence.plausibility_transform(), lambda m: np.divide(c := contour(m), sum(c)))
    expect(evidence.nonspecificity(), lambda m: sum(m[a] * math.log2(len(a)) for a in m if a))

    def distance(m):
        gap = {a: m.get(a, 0) - others[0].get(a, 0) for a in m | others[0]}
        alike = {(a, b): Fraction(len(a & b), len(a | b)) if a | b else 1 for a in gap for b in gap}
        return math.sqrt(sum(gap[a] * gap[b] * j for (a, b), j in alike.items()) / 2)

    expect(Mass(frame, others[0]).distance(evidence), distance)


@pytest.mark.parametrize("view", ["m", "bel", "pl", "q", "b", "w", "v"])
@pytest.mark.parametrize("size", [1, 3, 5])
def test_tables_and_their_inverses(build, view, size):
    rng, frame = np.random.default_rng(size), frame_of(size)
    items = draw(rng, frame, 5, empty=True)
    evidence, whole = build(frame, items), [frozenset(frame)] * (view in "wv")
    definition = getattr(exact, view, lambda m, a: m.get(a, 0))
    table = evidence.table(view)
    back = type(evidence).from_table(frame, table, view)
    for masses, row, again in zip(items, build.each(table), build.each(back), strict=False):
        assert row == close([definition(masses, frozenset(a), *whole) for a in frame.subsets()])
        assert_masses(again, masses, 1e-12)
        assert as_sets(again).keys() == masses.keys()
        by_name = dict(zip(frame.subsets(), row, strict=True))
        assert_masses(Mass.from_table(frame, by_name, view), masses, 1e-12)


@pytest.mark.parametrize("view", ["bel", "pl", "q", "w"])
def test_wide_tables_come_back_with_no_stray_set(view):
    frame = frame_of(14)
    source = Mass(frame, masses := random_masses(np.random.default_rng(0), frame, 20))
    assert as_sets(Mass.from_table(frame, source.table(view), view)).keys() == masses.keys()


@pytest.mark.parametrize("size", [3, 9, 150])
def test_weights_and_decombination_undo_combination(build, size):
    rng, frame = np.random.default_rng(size), frame_of(size)
    one, two = draw(rng, frame, 2), draw(rng, frame, 2)
    a, b = build(frame, one), build(frame, two)
    answers = [type(a).from_weights(frame, a.weights(log=log), log=log) for log in (False, True)]
    for answer in [*answers, (a & b).decombine(b)]:
        for masses, found in zip(one, build.each(answer), strict=False):
            assert_masses(found, masses)


@seeds
def test_moves(build, seed):
    rng, frame = np.random.default_rng(seed), frame_of([3, 7, 150][seed])
    items, whole, part = draw(rng, frame, 5), frozenset(frame), frozenset(frame.labels[::2])
    evidence, r = build(frame, items), Fraction(3, 4)
    fine = Frame((label, n) for label in frame for n in range(2))
    split = Refinement(frame, fine, {label: [(label, 0), (label, 1)] for label in frame})
    merge = Coarsening(frame, ["in", "out"], {"in": part, "out": whole - part})
    groups = merge.inverse.images

    def widen(m, context):
        return exact.by_picks([m, {frozenset(): r, context: 1 - r}], whole, "disjunctive")

    checks = [
        (evidence.discount(reliability=0.75), lambda m: widen(m, whole)),
        (evidence.discount(reliability=0), lambda m: {whole: 1}),
        (
            evidence.discount(reliability={part: 0.75, "class 1": 0.75}),
            lambda m: widen(widen(m, part), frozenset(["class 1"])),
        ),
        (evidence.condition(part), lambda m: normalised(moved(m, part.__and__))),
        (evidence.condition(part).unnormalise(), lambda m: moved(m, part.__and__)),
        (evidence.balloon(part), lambda m: moved(m, (whole - part).__or__)),
        (evidence.negate(), lambda m: moved(m, whole.__sub__)),
        (split(evidence), lambda m: moved(m, lambda a: (x for x in fine if x[0] in a))),
        (split.inverse(split(evidence)), dict),
        (evidence.refine(Frame(frame.labels[::-1])), dict),
        (merge(evidence), lambda m: moved(m, lambda a: (g for g in groups if groups[g] & a))),
        (
            merge.inner(evidence),
            lambda m: moved(m, lambda a: (g for g in groups if groups[g] <= a)),
        ),
        (evidence.on("x").extend(ProductFrame({"y": [0, 1], "x": frame})).marginal("x"), dict),
    ]
    for result, definition in checks:
        for masses, found in zip(items, build.each(result), strict=False):
            assert_masses(found, definition(masses))
    both, coarse = merge.inverse.then(split), merge(evidence)
    assert both(coarse).contour() == close(split(merge.inverse(coarse)).contour())


@seeds
def test_decisions(build, seed):
    rng, frame = np.random.default_rng(seed), frame_of([3, 5, 12][seed])
    items = draw(rng, frame, 4, empty=seed == 1)
    evidence = build(frame, items)
    errors = {act: {truth: int(act != truth) for truth in frame} for act in frame}
    own = {
        act: dict(zip(frame, rng.integers(0, 4, len(frame)).tolist(), strict=True)) for act in "xyz"
    }

    def loss(masses, row, by):
        if by == "pignistic":
            return np.dot(exact.pignistic(masses, frame), list(row.values()))
        worst = {"belief": 1, "plausibility": 0}.get(by, Fraction(1, 4))
        ends = {a: [pick(map(row.get, a)) for pick in (max, min)] for a in masses if a}
        return sum(m * np.dot([worst, 1 - worst], ends[a]) for a, m in normalised(masses).items())

    def acts_of(chosen, acts):
        return chosen if isinstance(chosen, tuple) else tuple(np.compress(chosen, list(acts)))

    for costs, given in (errors, None), (errors, errors), (own, own):
        for by in "belief", "plausibility", "pignistic", 0.25:
            answers = evidence.expected_loss(costs, by), evidence.best(by, costs=given)
            answers += (evidence.decide(by, costs=given),)
            for masses, found, best, first in zip(items, *map(build.each, answers), strict=False):
                losses = {act: loss(masses, row, by) for act, row in costs.items()}
                tied = tuple(act for act in costs if losses[act] == min(losses.values()))
                assert found == close(list(losses.values()))
                assert (acts_of(best, costs), first) == (tied, tied[0])
        answers = [evidence.undominated(costs=given, weak=weak) for weak in (False, True)]
        for masses, strong, weak in zip(items, *map(build.each, answers), strict=False):
            ends = {
                a: [loss(masses, costs[a], by) for by in ("plausibility", "belief")] for a in costs
            }
            left = [a for a in ends if not any(high < ends[a][0] for _, high in ends.values())]
            assert acts_of(strong, costs) == tuple(left)
            beaten = {
                a
                for a, (low, high) in ends.items()
                for other in ends.values()
                if other != [low, high] and other[0] <= low and other[1] <= high
            }
            assert acts_of(weak, costs) == tuple(a for a in ends if a not in beaten)


@pytest.mark.parametrize("f", [1, 2, 7])
@pytest.mark.parametrize("size", [6, 150])
def test_approximations(build, size, f):
    rng, frame = np.random.default_rng(f), frame_of(size)
    items = [
        dict(zip(m, rng.dirichlet(np.ones(len(m))), strict=True))
        for m in draw(rng, frame, 30, True)
    ]
    evidence = build(frame, items)
    cuts = (build.each(evidence.approximate(f, method)) for method in ("d1", "summarisation"))
    for masses, d1, summary in zip(items, *cuts, strict=False):
        ranked = sorted(filter(None, masses), key=masses.get, reverse=True)
        union = frozenset().union(*ranked[f - 1 :])
        assert_masses(summary, moved(masses, lambda a: union if a in ranked[f - 1 :] else a))  # noqa: B023
        assert_masses(d1, as_sets(Mass(frame, masses).approximate(f)))
        assert len(d1.normalise().items()) <= f
        assert (d1.conflict, d1.q([])) == pytest.approx((masses[frozenset()], 1))
        assert all(d1[a] >= masses[a] - 1e-15 for a in ranked[: f - 1])


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_keeps_a_focal_limit_item_by_item(build, rule):
    rng, frame = np.random.default_rng(0), frame_of(150)
    drawn = [
        [dict(zip(m, rng.dirichlet(np.ones(len(m))), strict=True)) for m in items]
        for items in (draw(rng, frame, 8, rule == "bold") for _ in range(4))
    ]
    results = combine(*(build(frame, items) for items in drawn), rule=rule, f=4)
    for i, result in enumerate(build.each(results)):
        alone = combine(*(Mass(frame, items[i]) for items in drawn), rule=rule, f=4)
        assert len(result.normalise().items()) <= 4
        assert result.q([]) == pytest.approx(1)
        assert_masses(result, as_sets(alone))


def test_generalised_bayes_follows_its_formula():
    frame, likelihoods = frame_of(5), np.random.default_rng(0).random((4, 5))
    likelihoods[0, :2] = 0, 1
    batch = generalised_bayes(frame, likelihoods).unnormalise()
    for row, found in zip(likelihoods, batch, strict=True):
        inside = {a: [label in a for label in frame] for a in exact.subsets(frame)}
        expected = {a: np.where(mask, row, 1 - row).prod() for a, mask in inside.items()}
        assert_masses(found, expected)
        assert_masses(generalised_bayes(frame, row).unnormalise(), expected)


@seeds
def test_the_pignistic_inverse_is_consonant_and_has_that_probability(seed):
    frame, p = frame_of(7), np.random.default_rng(seed).multinomial(12, [1 / 7] * 7) / 12
    mass = Mass.from_pignistic(frame, p)
    assert mass.pignistic() == close(p)
    assert_masses(mass, as_sets(Mass.consonant(frame, mass.contour().clip(0, 1))))


@pytest.mark.parametrize("contextual", [False, True])
def test_no_reliability_fits_better_than_the_learned_one(contextual):
    rng, frame = np.random.default_rng(0), frame_of(3)
    masses = rng.dirichlet(np.full(4, 0.2), 300)
    batch = MassBatch(frame, [*frame, frame], masses)
    truth = np.where(rng.random(300) < 0.7, 0, masses[:, :3].argmax(axis=1))

    def error(reliability):
        return ((batch.discount(reliability=reliability).contour() - np.eye(3)[truth]) ** 2).sum()

    best = fit_reliability(batch, [frame.labels[i] for i in truth], contextual=contextual)
    for step in rng.normal(0, 0.02, (20, 3)):
        if contextual:
            other = dict(zip(best, np.clip(step + list(best.values()), 0, 1), strict=True))
        assert error(best) <= error(other if contextual else min(best + step[0], 1))
    assert (best["class 0"] if contextual else best) < 0.98
