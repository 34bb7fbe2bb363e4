"""Faint masses, cuts, empty batches and grids."""

import math

import exact
import numpy as np
import pytest

import evgram as eg
from evgram import Frame, Mass, MassBatch, Network, ProductFrame, Refinement, combine
from evgram.belief.batch import SparseBatch
from evgram.belief.measures import CONFLICTS, ENTROPIES
from evgram.belief.rules import RULES

AB, ABC = Frame(["a", "b"]), Frame(["a", "b", "c"])
A, B = (Mass(AB, {label: 0.99, AB: 0.01}) for label in AB)
WEIGHT = 170 * math.log(100)  # of the conflict of 170 A with 200 B, to within 1e-60


def test_a_network_keeps_faint_masses():
    joint = ProductFrame({"x": AB, "y": AB})
    same = Mass(joint, {joint.where(lambda x, y: x == y): 1})
    found = Network([same, *[A.on("x")] * 170, *[B.on("y")] * 200]).marginals()
    assert [found[name].decide() for name in "xy"] == ["b", "b"]
    assert found["x"].conflict_weight == pytest.approx(WEIGHT)


@pytest.mark.parametrize(
    "trip",
    [
        lambda m: Mass.from_json(m.to_json()),
        lambda m: MassBatch.stack([m, A])[0],
        lambda m: MassBatch.from_json(MassBatch.stack([A, m]).to_json())[1],
        lambda m: Refinement(Frame(["b", "a"]), AB, {})(m.refine(Frame(["b", "a"]), {})),
        lambda m: m.negate().negate(),
        lambda m: m.unnormalise().normalise(),
    ],
)
def test_faint_masses_survive_a_round_trip(trip):
    found = trip(combine(*[A] * 170)) & combine(*[B] * 200)
    assert found.decide() == "b"
    assert found.conflict_weight == pytest.approx(WEIGHT)


@pytest.mark.parametrize("rule", ["dempster", "conjunctive"])
@pytest.mark.parametrize("form", ["single", "dense", "sparse"])
def test_the_order_of_very_many_sources_does_not_matter(rule, form):
    a, b = (m if form == "single" else MassBatch.stack([m, m]) for m in (A, B))
    a, b = (SparseBatch.of(m) if form == "sparse" else m for m in (a, b))
    for sources in [a] * 170 + [b] * 200, [b] * 200 + [a] * 170:
        found = combine(*sources, rule=rule)
        assert np.all(found.decide() == "b")
        assert found.conflict_weight == pytest.approx(WEIGHT)


@pytest.mark.parametrize("seed", range(3))
def test_the_cautious_rule_decides_on_many_focal_sets(seed):
    rng, frame = np.random.default_rng(seed), Frame(range(14))

    def drawn():
        sets = rng.choice(frame.full - 1, 50, replace=False) + 1
        masses = dict(zip(sets.tolist(), 0.999 * rng.dirichlet(np.ones(50)), strict=True))
        return Mass.from_bits(frame, masses | {frame.full: 0.001})

    a, b = drawn(), drawn()
    assert combine(a, b, rule="cautious").decide() == combine(b, a, rule="cautious").decide()
    assert combine(a, a, rule="cautious").distance(a) < 1e-6


def test_a_cut_keeps_the_most_plausible_label():
    rng, frame = np.random.default_rng(0), Frame(range(14))
    for _ in range(10):
        sets, weights = rng.integers(1, frame.full, 30).tolist(), rng.uniform(0.1, 0.9, 30).tolist()
        pairs = zip(sets, weights, strict=True)
        sources = [Mass.from_bits(frame, {a: w, frame.full: 1 - w}) for a, w in pairs]
        best = np.prod([one.contour() for one in sources], axis=0).argmax()
        for order in sources, sources[::-1]:
            found = combine(*order, f=15)
            assert (found.decide(), len(found.focal) <= 15) == (best, True)


def test_where_binds_variables_by_name():
    joint = ProductFrame({"rain": AB, "wet": AB})
    assert joint.where(lambda wet, rain: wet == "a" and rain == "b") == joint.where(
        rain="b", wet="a"
    )


def test_a_joint_marginal_is_that_of_the_whole_combination():
    rng, frames = np.random.default_rng(0), dict.fromkeys("xyz", AB)
    pairs = (ProductFrame(dict.fromkeys(pair, AB)) for pair in ("xy", "yz"))
    masses = [
        Mass(joint, {tuple(k): float(v) for k, v in exact.random_masses(rng, joint, 3).items()})
        for joint in pairs
    ]
    whole = combine(*(one.extend(ProductFrame(frames)) for one in masses))
    assert Network(masses).joint("z", "x").distance(whole.project("z", "x")) < 1e-7


def random_batch(shape, seed=0):
    sets = ["a", "b", ("a", "b"), ("b", "c"), ABC]
    return MassBatch(ABC, sets, np.random.default_rng(seed).dirichlet(np.ones(5), shape))


CALLS = {
    **{
        name: (lambda m, _, name=name: getattr(m, name)(["a", "b"]))
        for name in ("bel", "pl", "q", "mass", "condition")
    },
    **{
        name: (lambda m, _, name=name: getattr(m, name)())
        for name in [
            "contour",
            "pignistic",
            "plausibility_transform",
            "nonspecificity",
            "table",
            "decide",
            "best",
            "undominated",
            "normalise",
            "unnormalise",
            "negate",
        ]
    },
    **{
        name: (lambda m, _, name=name: getattr(m, name))
        for name in ("conflict", "conflict_weight", "ignorance")
    },
    **{
        rule: (lambda m, n, rule=rule: combine(m, n, rule=rule)) for rule in RULES if rule != "bold"
    },
    **{f"entropy {kind}": (lambda m, _, kind=kind: m.entropy(kind)) for kind in ENTROPIES},
    **{
        f"conflict {kind}": (lambda m, n, kind=kind: m.conflict_with(n, kind)) for kind in CONFLICTS
    },
    "cut": lambda m, n: combine(m, n, f=3),
    "weighed": lambda m, n: combine(m, n, m, rule="average", weights="distance"),
    "own rule": lambda m, n: combine(m, n, rule=lambda a, b: a & b or a | b),
    "distance": lambda m, n: m.distance(n),
    "decombine": lambda m, n: (m & n).decombine(n),
    "discount": lambda m, _: m.discount(reliability=0.7),
    "contextual": lambda m, _: m.discount(reliability={"a": 0.7}),
    "approximate": lambda m, _: m.approximate(2),
    "entropy after a cut": lambda m, _: m.approximate(2).entropy(),
    "summarise": lambda m, _: m.approximate(2, "summarisation"),
    "refine": lambda m, _: m.refine(Frame([*"abcd"]), {"c": ["c", "d"]}),
    "extend": lambda m, _: m.on("x").extend(ProductFrame({"x": ABC, "y": AB})).project("x"),
    "costs": lambda m, _: m.decide(costs={"go": [0, 5, 9], "stop": [1, 1, 0]}),
    "json": lambda m, _: type(m).from_json(m.to_json()),
    "bayes": lambda m, _: eg.generalised_bayes(ABC, m.contour().clip(0, 1)),
}


def plain(answer):
    return answer.table() if isinstance(answer, Mass | MassBatch) else np.asarray(answer)


@pytest.mark.parametrize("name", CALLS)
def test_a_batch_of_any_shape_answers_as_a_flat_one(name):
    call, flat = CALLS[name], (random_batch(6, seed) for seed in (0, 1))
    wanted = plain(call(*flat))
    for form in MassBatch.reshape, lambda m, *shape: SparseBatch.of(m).reshape(*shape):
        grid = plain(call(*(form(random_batch(6, seed), 2, 3) for seed in (0, 1))))
        assert grid.shape == (2, 3, *wanted.shape[1:])
        same = np.equal if wanted.dtype.kind in "UO" else np.isclose
        assert same(grid.reshape(wanted.shape), wanted).all()
    assert plain(call(random_batch(0), random_batch(0))).shape == (0, *wanted.shape[1:])


@pytest.mark.parametrize("shape", [(0,), (2, 3)])
def test_any_batch_can_be_shown_and_saved(shape, tmp_path):
    batch = random_batch(shape)
    batch.to_csv(tmp_path / "masses.csv")
    assert MassBatch.from_csv(ABC, tmp_path / "masses.csv").shape == (math.prod(shape),)
    assert len(batch.to_pandas()) == math.prod(shape)
    assert "items" in repr(batch)
    assert "<table" in batch._repr_html_()
    assert batch.plot().axes


def test_batches_are_joined_and_indexed_as_arrays_are():
    left, right = random_batch((2, 3)), MassBatch.vacuous(ABC, (2, 1))
    joined = MassBatch.concatenate([left, right], axis=1)
    assert joined.contour() == pytest.approx(np.hstack([left.contour(), right.contour()]))
    assert joined[1, 2].distance(left[1][2]) == 0
    assert joined[:, -1].ignorance.tolist() == [1, 1]
    assert MassBatch.stack([left, left]).shape == (2, 2, 3)
    assert eg.fit_reliability(left, left.decide()) == eg.fit_reliability(
        left.reshape(6), left.decide().ravel()
    )


def test_averages_by_weight_and_by_distance():
    assert combine(A, B, rule="average", weights=[3, 1])["a"] == pytest.approx(0.99 * 3 / 4)
    # The five sensors of Deng, Shi, Zhu and Liu (2004), of which the second is faulty.
    first = [{"a": 0.5, "b": 0.2, "c": 0.3}, {"b": 0.9, "c": 0.1}]
    sources = [Mass(ABC, one) for one in first + [{"a": 0.55, "b": 0.1, "c": 0.35}] * 3]
    near = np.array(
        [[1 - np.linalg.norm(a.contour() - b.contour()) / 2**0.5 for a in sources] for b in sources]
    )
    mean = (near.sum(axis=0) - 1) @ [one.contour() for one in sources]
    found = combine(*sources, rule="murphy", weights="distance")
    assert found.contour() == pytest.approx(mean**5 / (mean**5).sum())
    assert found["a"] > combine(*sources, rule="murphy")["a"]


def test_an_own_rule_can_be_dubois_and_prades():
    m, n = random_batch(2)
    own = combine(m, n, rule=lambda a, b: a & b or a | b)
    assert own.distance(combine(m, n, rule="dubois-prade")) < 1e-7


@pytest.mark.parametrize("kind", ENTROPIES)
def test_each_entropy_is_shannons_on_a_probability(kind):
    assert Mass(ABC, {"a": 0.5, "b": 0.25, "c": 0.25}).entropy(kind) == pytest.approx(1.5)


def test_entropies_and_conflicts_by_hand():
    m, log = Mass(ABC, {"a": 0.5, ABC: 0.5}), math.log2
    wanted = {
        "pignistic": -2 / 3 * log(2 / 3) - 1 / 3 * log(1 / 6),
        "aggregate": 1.5,
        "jirousek-shenoy": 1.5 + log(3) / 2,
        "nguyen": 1,
        "pal": 1 + log(3) / 2,
        "deng": 1 + log(7) / 2,
        "dissonance": 0,
        "confusion": 0.5,
        "discord": -log(2 / 3) / 2,
        "strife": -log(2 / 3) / 2,
    }
    assert {kind: m.entropy(kind) for kind in ENTROPIES} == pytest.approx(wanted)
    n = Mass(ABC, {"b": 0.5, ABC: 0.5})
    wanted = {"dempster": 0.25, "contour": 0.5, "pignistic": 0.5, "cosine": 1 / 6}
    assert {kind: m.conflict_with(n, kind) for kind in CONFLICTS} == pytest.approx(wanted)


def test_latex_escapes_every_special_character():
    frame = Frame(["a_1", "50%", "b&c"])
    m = Mass(frame, {("a_1", "50%"): 0.5, "b&c": 0.25, frame: 0.25})
    for text in m.to_latex(), m.to_pandas().to_latex(), MassBatch.stack([m]).to_pandas().to_latex():
        assert text.isascii()
        assert all(part in text for part in (r"\{a\_1, 50\%\}", r"b\&c", r"$\Omega$"))
