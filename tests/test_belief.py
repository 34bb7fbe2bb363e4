import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from exact import as_sets, assert_masses, conjunctive, normalised, random_masses

from evgram import Frame, Mass, MassBatch, ProductFrame, TotalConflictError, combine, estimate
from evgram.belief import Consonant, OneAgainstAll

ABC, ABCDE = Frame([*"abc"]), Frame([*"abcde"])


def mass(frame, **masses):
    return Mass(frame, {tuple(letters): value for letters, value in masses.items()})


@pytest.mark.parametrize("size", [2, 5, 150])
@pytest.mark.parametrize("seed", range(5))
def test_rules_equal_exact_fractions(size, seed):
    rng, frame = np.random.default_rng(seed), Frame(f"class {n}" for n in range(size))
    exact = [random_masses(rng, frame, 4) for _ in range(3)]
    sources, joint = [Mass(frame, source) for source in exact], conjunctive(*exact)
    assert_masses(combine(*sources, rule="conjunctive"), joint)
    fused = sources[0] & sources[1] & sources[2]
    assert_masses(fused, normalised(joint))
    assert_masses(fused.unnormalise(), joint)
    subset = frozenset(frame.labels[::2])
    assert fused.bel(subset) == pytest.approx(
        sum(m for a, m in normalised(joint).items() if a <= subset)
    )
    assert fused.pl(subset) == pytest.approx(
        sum(m for a, m in normalised(joint).items() if a & subset)
    )
    assert fused.contour() == pytest.approx([fused.pl(label) for label in frame])


def test_zadeh():
    frame = Frame([*"MTC"])
    one, two = mass(frame, M=0.99, T=0.01), mass(frame, C=0.99, T=0.01)
    assert combine(one, two, rule="conjunctive").conflict == pytest.approx(0.9999)
    assert (one & two)["T"] == 1
    fused = one.discount(reliability=0.95) & two.discount(reliability=0.95)
    assert_masses(fused, {"M": 0.481862, "C": 0.481862, "T": 0.010659, "MTC": 0.025617}, 1e-6)


def test_a_long_chain_keeps_its_sum_and_its_conflict():
    frame = Frame([*"ab"])
    fused = combine(*[mass(frame, a=0.9, ab=0.1), mass(frame, b=0.9, ab=0.1)] * 5000)
    assert_masses(fused, {"a": 0.5, "b": 0.5})
    assert fused.conflict_weight == pytest.approx(5000 * math.log(10) - math.log(2))


def test_contextual_discounting():
    source = mass(Frame([*"ahr"]), a=0.5, r=0.5)
    expected = {"a": 0.315, "r": 0.27, "ah": 0.035, "ar": 0.315, "hr": 0.03, "ahr": 0.035}
    assert_masses(source.discount(reliability={"a": 0.6, "h": 0.9, "r": 0.7}), expected)


def test_refinement():
    fine = Frame([*"rsbky"])
    coarse = mass(Frame([*"GN"]), G=0.6, N=0.1, GN=0.3)
    refined = coarse.refine(fine, {"G": [*"rs"], "N": [*"bky"]})
    assert_masses(refined, {"rs": 0.6, "bky": 0.1, "rsbky": 0.3})
    with pytest.raises(ValueError, match=r"leaves out \{y\}"):
        coarse.refine(fine, {"G": [*"rs"], "N": [*"bk"]})


def test_conditioning():
    source = mass(Frame([*"abcd"]), a=0.4, b=0.2, ad=0.1, abcd=0.3).condition([*"ad"])
    assert_masses(source, {"a": 0.5, "ad": 0.5})
    assert source.unnormalise().conflict == pytest.approx(0.2)


def test_deconditioning_gives_the_generalised_bayesian_theorem():
    seen = Frame([*"xy"])
    joint = ProductFrame({"cause": ABC, "seen": seen})
    given = {
        "a": mass(seen, x=0.2, y=0.7, xy=0.1),
        "b": mass(seen, x=0.5, y=0.2, xy=0.3),
        "c": mass(seen, y=1),
    }
    rules = combine(*(m.on("seen").decondition(joint, cause=c) for c, m in given.items()))
    cause = rules.condition(joint.where(seen="x")).marginal("cause")
    assert_masses(cause.unnormalise(), {"": 0.14, "a": 0.06, "b": 0.56, "ab": 0.24})
    assert_masses(rules.condition(joint.where(cause="b")).marginal("seen"), as_sets(given["b"]))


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


@pytest.mark.parametrize(
    ("f", "source", "expected"),
    [
        (
            3,
            {"ab": 0.5, "acd": 0.3, "c": 0.1, "cd": 0.05, "de": 0.05},
            {"ab": 0.5, "acd": 0.475, "abcde": 0.025},
        ),
        (
            3,
            {"ab": 0.4, "bc": 0.3, "b": 0.1, "ac": 0.08, "abd": 0.07, "de": 0.05},
            {"ab": 0.49, "bc": 0.39, "abcde": 0.12},
        ),
        (
            4,
            {"ab": 0.35, "bc": 0.3, "cde": 0.15, "b": 0.08, "ace": 0.07, "ad": 0.05},
            {"ab": 0.438333, "bc": 0.34, "cde": 0.221667},
        ),
        (2, {"abcde": 0.6, "a": 0.3, "b": 0.1}, {"a": 0.3, "abcde": 0.7}),
        (1, {"a": 0.5, "b": 0.5}, {"ab": 1}),
    ],
)
def test_d1(f, source, expected):
    assert_masses(mass(ABCDE, **source).approximate(f), expected, 1e-6)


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
    single, trust = mass(ABC, ab=0.5, abc=0.5), rng.random(6)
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
        assert compact.conflict_weight[i] == pytest.approx(listed.conflict_weight)
        assert compact.ignorance[i] == pytest.approx(listed[ABCDE])
        assert nested.contour()[i] == pytest.approx(nested[i].contour())
        assert nested.bel([*"abd"])[i] == pytest.approx(nested[i].bel([*"abd"]))
        assert nested.pl([*"ce"])[i] == pytest.approx(nested[i].pl([*"ce"]))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: mass(ABC, a=math.nan), "got nan"),
        (lambda: mass(ABC, a=1.2, b=-0.2), "got -0.2"),
        (lambda: mass(ABC, a=0.7, b=0.7), "not 1.4"),
        (lambda: Mass(Frame(["road", "car"]), {"Raod": 1}), "Did you mean 'road'"),
        (lambda: Frame(["a", "a"]), "distinct"),
        (lambda: mass(ABC, a=1) & mass(ABCDE, a=1), "one frame"),
        (lambda: mass(ABC, a=1) & mass(ABC, b=1), "total conflict. Discount"),
        (lambda: MassBatch(ABC, [*"ab"], [[1, 0], [0, 1]]) & mass(ABC, a=1), "at item 1"),
        (lambda: MassBatch.vacuous(ABC, 2) & MassBatch.vacuous(ABC, 3), "2 and 3 items"),
        (lambda: MassBatch(ABC, [*"ab"], [0.5, 0.5]), r"\(items, 2\)"),
        (lambda: mass(ABC, a=1).discount(reliability=90), "between 0 and 1"),
        (lambda: mass(ABC, a=1).approximate(0), "at least 1"),
        (lambda: combine(mass(ABC, a=1), rule="mean"), "Unknown rule"),
        (lambda: ProductFrame(dict.fromkeys("abcdefghijklmn", ABCDE)), "past the limit"),
    ],
)
def test_bad_input_is_named(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_total_conflict_reads_the_same_from_another_process():
    error = TotalConflictError(" at item 3")
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_belief_functions_load_no_image_library():
    code = "import sys, evgram; print({'cv2', 'matplotlib', 'numba', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
