import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from exact import as_sets, assert_masses, letters, random_masses

from evgram import (
    FocalLimitError,
    Frame,
    Mass,
    MassBatch,
    ProductFrame,
    Refinement,
    TotalConflictError,
    combine,
    estimate,
    fit_reliability,
    generalised_bayes,
)
from evgram.belief import Consonant, OneAgainstAll
from evgram.belief.batch import SparseBatch
from evgram.belief.rules import RULES

AB, ABC, ABCDE, WIDE = Frame([*"ab"]), Frame([*"abc"]), Frame([*"abcde"]), Frame(range(150))
A = letters(ABC, a=1)


def wide_sources(count, sets=15, seed=0):
    """Sources on 150 labels whose sets are so large that their intersections all differ."""
    rng = np.random.default_rng(seed)
    keys = [
        [tuple(np.flatnonzero(row > 0.1)) for row in rng.random((sets, 150))] for _ in range(count)
    ]
    return [Mass(WIDE, dict(zip(k, rng.dirichlet(np.ones(sets)), strict=True))) for k in keys]


@pytest.mark.parametrize("doubt", [{"ab": 0.1}, None], ids=["simple supports", "bayesian"])
@pytest.mark.parametrize("count", [32, 10_000])
def test_a_long_chain_keeps_its_sum(doubt, count):
    pair = letters(AB, a=0.9, **doubt or {"b": 0.1}), letters(AB, b=0.9, **doubt or {"a": 0.1})
    fused = combine(*pair * (count // 2))
    assert_masses(fused, {"a": 0.5, "b": 0.5})
    assert sum(mass for _, mass in fused.items()) == pytest.approx(1, abs=1e-12)
    each_pair = -math.log(0.1 if doubt else 0.09)
    assert fused.conflict_weight == pytest.approx(count / 2 * each_pair - math.log(2))


@pytest.mark.parametrize("rule", sorted(RULES.keys() - {"pcr5"}))
def test_ten_thousand_sources_sum_to_one_under_any_rule(rule):
    rng = np.random.default_rng(0)
    sets = ["a", "b", AB, ()][: 3 + (rule == "bold")]
    batch = MassBatch(AB, sets, rng.dirichlet(np.ones(len(sets)), 10_000))
    masses = [mass for _, mass in combine(*batch, rule=rule).items()]
    assert sum(masses) == pytest.approx(1, abs=1e-12)
    assert min(masses) > 0


@pytest.mark.parametrize("kind", [lambda m: m, lambda m: MassBatch.stack([m, Mass.vacuous(AB)])])
def test_the_order_of_a_long_chain_does_not_matter(kind):
    """After 1000 sources for a, m(Ω) is 1e-1000. Rounded to 0, it would let no source for b in."""
    fused = Mass.vacuous(AB)
    for source in [letters(AB, a=0.9, ab=0.1)] * 1000 + [letters(AB, b=0.9, ab=0.1)] * 1001:
        fused &= kind(source)
    assert_masses(fused if isinstance(fused, Mass) else fused[:1][0], {"a": 1 / 11, "b": 10 / 11})


@pytest.mark.parametrize("small", [1e-3, 1e-7, 1e-200])
@pytest.mark.parametrize("size", [3, 5, 150])
def test_zadehs_example_with_any_small_mass(small, size):
    frame = Frame(range(size))
    one, two = (Mass(frame, {own: 1 - small, 1: small}) for own in (0, 2))
    for fused in one & two, (MassBatch.stack([one]) & two)[0]:
        assert fused.items() == [((1,), 1.0)]
        assert fused.conflict_weight == pytest.approx(-2 * math.log(small))


def test_a_string_is_one_label_and_a_reliability_has_its_keyword():
    frame = Frame(["road", "r", "o", "a", "d"])
    assert Mass(frame, {"road": 1}).items() == [(("road",), 1.0)]
    assert A.discount(reliability=0.9)["a"] == 0.9
    with pytest.raises(TypeError):
        A.discount(0.9)


def test_a_zero_overrides_and_the_conflict_shows():
    fused = letters(AB, a=0.99, b=0.01) & letters(AB, b=1)
    assert (fused["b"], fused.unnormalise().conflict) == (1, pytest.approx(0.99))


def test_rounding_does_not_break_a_tie():
    mass = letters(ABCDE, b=0.1, bc=0.2, a=0.3, d=0.15, e=0.25)
    assert mass.pl("b") > mass.pl("a")
    assert (mass.decide(), mass.best()) == ("a", ("a", "b"))


def test_a_subset_that_changes_is_read_again():
    labels = {1: "a"}
    view = labels.values()
    assert A.pl(view) == 1
    labels[1] = "b"
    assert A.pl(view) == A.pl(np.array(["b"])) == A.pl({"b", "c"}) == 0


def test_a_batch_keeps_its_own_copy_and_gives_items_by_any_index():
    masses = np.array([[1, 0], [0.5, 0.5], [0, 1]])
    dense = MassBatch(ABC, ["a", ("b", "c")], masses)
    masses[:] = dense.masses[:] = dense["a"][:] = np.nan
    for batch in dense, SparseBatch.of(dense):
        assert batch["a"].tolist() == [1, 0.5, 0]
        assert batch[["b", "c"]].tolist() == batch["b", "c"].tolist() == [0, 0.5, 1]
        assert [*batch[::-2]] == [*batch[[2, 0]]] == [batch[-1], A]
        assert [*batch[batch["a"] == 1]] == [A]
        assert (batch[:0] & A).contour().shape == (0, 3)
        with pytest.raises(IndexError):
            batch[3]


def test_items_with_their_own_sets_are_stored_sparsely():
    items = wide_sources(800)
    batch = MassBatch.stack(items)
    assert isinstance(batch, SparseBatch)
    fused = pickle.loads(pickle.dumps(batch & batch[::-1]))
    assert_masses(fused[5], as_sets(items[5] & items[-6]))
    assert fused.contour()[5] == pytest.approx(fused[5].contour())


@pytest.mark.parametrize("count", [2, 800], ids=["dense", "sparse"])
@pytest.mark.parametrize(
    "last",
    [{0: 1}, {0: 1, 1: 0}, {0: 0.25, 1: 0.5, (0,): 0.25}, {0: 0.3333333, WIDE: 0.6666666}],
    ids=["tidy", "a mass of 0", "a set twice", "a rounded sum"],
)
def test_a_batch_of_dicts_has_the_masses_that_each_dict_gives(count, last):
    dicts = [*(dict(mass.items()) for mass in wide_sources(count)), last]
    batch = MassBatch.from_dicts(WIDE, iter(dicts))
    assert (len(batch), isinstance(batch, SparseBatch)) == (count + 1, count == 800)
    for i in 0, count - 1, count:
        assert batch[i].focal == pytest.approx(Mass(WIDE, dicts[i]).focal, abs=1e-14)


def test_a_batch_of_dicts_may_be_empty_and_takes_only_mappings():
    assert MassBatch.from_dicts(ABC, []).contour().shape == (0, 3)
    for wrong in [A], {"a": 1}:
        with pytest.raises(TypeError, match="for each item"):
            MassBatch.from_dicts(ABC, wrong)


@pytest.mark.parametrize(
    "action",
    [
        lambda f: combine(*wide_sources(8), f=f),
        lambda f: (
            combine(*wide_sources(2, 600), rule="disjunctive", f=f)
            & combine(*(m.negate() for m in wide_sources(2, 600)), rule="disjunctive", f=f)
        ),
        lambda f: combine(*(MassBatch.stack([m] * 2000) for m in wide_sources(2, 400)), f=f),
        lambda f: combine(*wide_sources(8), rule="pcr5", f=f),
        lambda f: combine(
            *(m.discount(reliability=0.9) for m in wide_sources(3)), rule="cautious", f=f
        ),
        lambda f: Mass(WIDE, {0: 1}).discount(reliability=dict.fromkeys(WIDE, 0.9), f=f),
        lambda f: generalised_bayes(WIDE, np.linspace(0.1, 0.9, 150), f=f),
    ],
)
def test_too_many_focal_sets_are_refused_and_the_named_option_helps(action):
    with pytest.raises(FocalLimitError, match="option f"):
        action(None)
    assert action(3).q([]) == pytest.approx(1)


def test_many_pairs_with_few_intersections_are_not_refused():
    frame = Frame(range(1000))
    uniform = Mass(frame, dict.fromkeys(frame, 1e-3))
    assert (uniform & uniform)[7] == pytest.approx(1e-3)


def test_extension_and_marginalisation_follow_variables_by_name():
    frames = {"x": ABC, "y": Frame([0, 1]), "z": ABCDE}
    pair = ProductFrame({"z": ABCDE, "x": ABC})
    source = Mass(pair, random_masses(np.random.default_rng(0), pair, 5))
    extended = source.extend(ProductFrame(frames))
    expected = {
        frozenset((x, y, z) for z, x in a for y in (0, 1)): m for a, m in as_sets(source).items()
    }
    assert_masses(extended, expected)
    assert_masses(extended.project("z", "x"), as_sets(source))


def test_d1_gives_leftovers_to_the_core():
    assert_masses(letters(ABC, abc=0.6, a=0.3, b=0.1).approximate(2), {"a": 0.3, "abc": 0.7})
    assert_masses(letters(ABC, a=0.5, b=0.5).approximate(1), {"ab": 1})


@pytest.mark.parametrize("seed", range(10))
def test_d1_keeps_the_limit_and_the_total_on_wide_frames(seed):
    frame = Frame(range(150))
    source = Mass(frame, random_masses(np.random.default_rng(seed), frame, 40))
    cut = source.approximate(seed + 1)
    assert len(cut.items()) <= seed + 1
    assert cut.pl(frame) == pytest.approx(1)
    assert all(cut[labels] >= source[labels] for labels, _ in cut.items())


def test_multinomial_estimates_tend_to_the_frequencies_and_one_against_all_does_not():
    counts = {"a": 3e9, "b": 1e9}
    assert_masses(estimate(ABC, counts), {"a": 0.75, "b": 0.25}, 1e-8)
    assert_masses(
        estimate(ABC, counts, "one-against-all"), {"a": 9 / 13, "b": 1 / 13, "c": 3 / 13}, 1e-8
    )
    assert estimate(ABC, {}) == estimate(ABC, {}, "one-against-all") == Mass.vacuous(ABC)


def test_batches_agree_with_single_masses():
    rng = np.random.default_rng(0)
    one = MassBatch(ABC, ["a", ("b", "c"), ABC], rng.dirichlet(np.ones(3), 6))
    two = MassBatch(ABC, ["b", ("a", "c"), "c", ABC], rng.dirichlet(np.ones(4), 6))
    single, trust = letters(ABC, ab=0.5, abc=0.5), rng.random(6)
    fused = combine(single, one.discount(reliability=trust), two)
    for i in range(6):
        expected = single & one[i].discount(reliability=trust[i]) & two[i]
        assert_masses(fused[i], as_sets(expected))
        assert fused.contour()[i] == pytest.approx(expected.contour())
        assert fused.conflict_weight[i] == pytest.approx(expected.conflict_weight)
    assert MassBatch.stack([fused[i] for i in range(6)]).contour() == pytest.approx(fused.contour())


def test_compact_batches_agree_with_their_listed_focal_sets():
    rng = np.random.default_rng(0)
    trials = rng.dirichlet(np.ones(3), (4, 5))
    trials[0, 2] = 1, 0, 0
    compact = OneAgainstAll(ABCDE, trials[..., 0], trials[..., 1])
    nested = Consonant.from_log(ABCDE, rng.normal(size=(4, 5)))
    for i in range(4):
        listed = compact[i]
        assert compact.contour()[i] == pytest.approx(listed.contour())
        assert_masses(combine(*compact.trials())[i], as_sets(listed))
        assert_masses(MassBatch.stack(nested)[i], as_sets(nested[i]))
        assert nested.contour()[i] == pytest.approx(nested[i].contour())
        assert nested.bel([*"abd"])[i] == pytest.approx(nested[i].bel([*"abd"]))
        assert nested.pl([*"ce"])[i] == pytest.approx(nested[i].pl([*"ce"]))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: letters(ABC, a=math.nan), "got nan. Give"),
        (lambda: letters(ABC, a=1, b=math.nan), "got nan"),
        (lambda: letters(ABC, a=math.inf), "not inf"),
        (lambda: letters(ABC, a=1.2, b=-0.2), "got -0.2"),
        (lambda: letters(ABC, a=0.7, b=0.7), "not 1.4. Divide"),
        (lambda: letters(ABC, a=0.7), "not 0.7. Put"),
        (lambda: letters(ABC), "not 0"),
        (lambda: Mass(Frame(["road", "car"]), {"Raod": 1}), "Did you mean 'road'"),
        (lambda: Mass(Frame(["Road", "Car"]), {("Car", "ROAD"): 1}), "Did you mean 'Road'"),
        (lambda: Frame(["a", "a"]), "distinct"),
        (lambda: A & letters(ABCDE, a=1), "one frame"),
        (lambda: A & letters(Frame([*"cba"]), a=1), "order differs"),
        *((lambda r=r: combine(A, letters(AB, a=1), rule=r), "one frame") for r in RULES),
        (lambda: A & letters(ABC, b=1), "total conflict. Discount"),
        (lambda: A.condition("b"), "total conflict"),
        (lambda: letters(ABC, _=1).pignistic(), "total conflict"),
        (lambda: generalised_bayes(AB, [0, 0]), "total conflict"),
        (lambda: MassBatch(ABC, [*"ab"], [[1, 0], [0, 1]]) & A, "at item 1"),
        (lambda: SparseBatch.of(MassBatch(ABC, [*"ab"], [[1, 0], [0, 1]])) & A, "at item 1"),
        (lambda: MassBatch.vacuous(ABC, 2) & MassBatch.vacuous(ABC, 3), "2 and 3 items"),
        (lambda: MassBatch(ABC, [*"ab"], [0.5, 0.5]), r"\(items, 2\)"),
        (lambda: MassBatch(ABC, [*"ab"], [[1, 0], [1, np.nan]]), "nan at item 1"),
        (lambda: MassBatch(ABC, [*"ab"], [[1, 0], [1, 0.4]]), "1.4 at item 1"),
        (lambda: MassBatch.from_dicts(AB, [{"a": 1}, {"a": math.nan, "b": 1}]), "nan at item 1"),
        (lambda: MassBatch.from_dicts(AB, [{"a": 1}, {"a": 1.2, "b": -0.2}]), "-0.2 at item 1"),
        (lambda: MassBatch.from_dicts(AB, [{"a": 1}, {"a": 1, "b": 0.4}]), "1.4 at item 1"),
        (lambda: MassBatch.from_dicts(AB, [{"a": 1}, {}]), "not 0 at item 1"),
        (lambda: MassBatch.from_dicts(AB, [{}]), "not 0 at item 0"),
        (lambda: MassBatch.from_dicts(AB, [{"A": 1}]), "Did you mean 'a'"),
        (lambda: A.discount(reliability=90), "between 0 and 1"),
        (lambda: A.discount(reliability={"a": math.nan}), "between 0 and 1"),
        (lambda: A.discount(reliability=[0.9, 0.8, 0.7]), "a mapping"),
        (lambda: A.approximate(0), "at least 1"),
        (lambda: A.approximate(2.5), "whole number"),
        (lambda: A.approximate(2, "best"), "Unknown method"),
        (lambda: combine(A, rule="median"), "Unknown rule.*pcr6"),
        (lambda: combine(A, A, rule="cautious"), "Discount first"),
        (lambda: combine(A, A, rule="bold"), "mass on ∅"),
        (lambda: A.decide("best"), "Decide by"),
        (lambda: A.decide(costs=np.ones((2, 3))), "map each act"),
        (lambda: A.decide(costs={"stop": {"a": 1, "b": 0}}), "cost for 'c'"),
        (lambda: A.table("belief"), "Unknown view"),
        (lambda: Mass.vacuous(WIDE).table("bel"), "up to 24 labels"),
        (lambda: Mass.from_table(AB, [0, 0.8, 0.8, 1], "bel"), "no mass function"),
        (lambda: Mass.from_table(AB, {"a": 0.5}, "pl"), r"pl of \{b\}"),
        (lambda: Mass.from_weights(AB, {"a": 0}), "above 0"),
        (lambda: Mass.vacuous(AB).decombine(letters(AB, a=0.5, ab=0.5)), "not part of"),
        (lambda: generalised_bayes(AB, [3, 0.5]), "between 0 and 1"),
        (lambda: fit_reliability(MassBatch.vacuous(AB, 2), ["a"]), "each item"),
        (lambda: Mass(WIDE, dict.fromkeys(WIDE, 1 / 150) | {WIDE: 1e-9}).weights(), "log=True"),
        (lambda: A.refine(ABCDE, {"C": [*"cde"]}), "Did you mean 'c'"),
        (lambda: A.refine(ABCDE), r"leaves out \{d, e\}"),
        (lambda: A.refine(AB), r"\['c'\] stand for"),
        (lambda: Refinement(AB, ABC, {"b": [*"bc"]})(A), "inverse"),
        (lambda: ProductFrame(dict.fromkeys("abcdefghijklmn", ABCDE)), "past the limit"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_total_conflict_reads_the_same_from_another_process():
    error = TotalConflictError(" at item 3")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_a_first_combination_loads_no_heavy_library():
    code = """
import sys, evgram as eg
mass = eg.Mass(["a", "b"], {"a": 0.5, ("a", "b"): 0.5})
mass & mass & eg.MassBatch.stack([mass])
print({"cv2", "matplotlib", "numba", "pandas", "PIL", "scipy", "skimage"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
