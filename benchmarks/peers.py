"""evgram and the other belief-function libraries, each through its own public calls.

A library is a function of a frame's labels. It returns operations by name:

- "build" makes a mass function from a dict of frozensets to masses.
- "read" gives the mass of the first label.
- A rule takes two mass functions, and every other operation takes one.
- A name with a suffix, as in "dempster/dense", is another way to the same result.
"""

import operator
from collections.abc import Callable
from functools import partial
from operator import methodcaller as call
from typing import Any

import numpy as np

import evgram as eg
from evgram import Mass
from evgram.belief.rules import RULES

Operations = dict[str, Callable[..., Any]]


def costs(labels: list[str]) -> np.ndarray:
    return np.random.default_rng(0).random((len(labels),) * 2)


def evgram(labels: list[str]) -> Operations:
    frame, one, two, cost = eg.Frame(labels), labels[0], frozenset(labels[:2]), costs(labels)
    context, fits = dict.fromkeys(labels[:3], 0.9), dict(zip(labels, cost[0].tolist(), strict=True))
    chances = dict(zip(labels, (cost[0] / cost[0].sum()).tolist(), strict=True))
    return {
        "build": lambda masses: Mass(frame, masses),
        "read": lambda m: m[one],
        **{name: partial(eg.combine, rule=name) for name in RULES},
        "dempster": operator.and_,
        "dempster, by combine()": eg.combine,
        "distance": Mass.distance,
        "bel": call("bel", two),
        "pl": call("pl", two),
        "q": call("q", two),
        **{f"table of {view}": call("table", view) for view in ("bel", "pl", "q", "w")},
        "bel and back": lambda m: Mass.from_table(frame, m.table("bel"), "bel"),
        "contour": Mass.contour,
        "pignistic": Mass.pignistic,
        "plausibility transform": Mass.plausibility_transform,
        "non-specificity": Mass.nonspecificity,
        "discount": call("discount", reliability=0.9),
        "contextual discount": call("discount", reliability=context),
        "condition": call("condition", two),
        "balloon": call("balloon", two),
        "generalised Bayes": lambda _: eg.generalised_bayes(frame, fits),
        "from pignistic": lambda _: Mass.from_pignistic(frame, chances),
        "max pl": Mass.decide,
        "max bel": call("decide", "belief"),
        "max BetP": call("decide", "pignistic"),
        "expected loss": call("decide", costs=cost),
        "upper loss": call("decide", "belief", costs=cost),
        "Hurwicz": call("decide", 0.3, costs=cost),
        "interval dominance": Mass.undominated,
        "weak dominance": call("undominated", weak=True),
    }


def pybelief(labels: list[str]) -> Operations:
    from pybelief import MassFunction as M

    one, two = frozenset(labels[:1]), frozenset(labels[:2])
    return {
        "build": lambda masses: M(labels, named_focal_elements=masses),
        "read": lambda m: m[one],
        "dempster": operator.and_,
        "conjunctive": M.combine_conjunctive,
        "yager": M.combine_yager,
        "bel": call("belief", two),
        "pl": call("plausibility", two),
        "q": call("commonality", two),
        "table of bel": M.belief_function,
        "table of pl": M.plausibility_function,
        "table of q": M.commonality_function,
        "pignistic": M.pignistic,
        "plausibility transform": M.plausibility_transform,
        "non-specificity": M.specificity,
        "discount": call("discount", 0.1),
        "condition": call("condition", two),
    }


def pyds(labels: list[str]) -> Operations:
    from pyds import MassFunction as M

    one, two, cost = frozenset(labels[:1]), frozenset(labels[:2]), costs(labels)
    fits = dict(zip(labels, cost[0].tolist(), strict=True))
    chances = M({(label,): p for label, p in zip(labels, cost[0] / cost[0].sum(), strict=True)})
    return {
        "build": M,
        "read": lambda m: m[one],
        "dempster": operator.and_,
        "conjunctive": partial(M.combine_conjunctive, normalization=False),
        "disjunctive": M.combine_disjunctive,
        "cautious": M.combine_cautious,
        "bel": call("bel", two),
        "pl": call("pl", two),
        "q": call("q", two),
        **{f"table of {view}": call(view) for view in ("bel", "pl", "q")},
        "table of w": M.weight_function,
        "bel and back": lambda m: M.from_bel(m.bel()),
        "pignistic": M.pignistic,
        "non-specificity": M.hartley_measure,
        "condition": call("condition", two),
        "generalised Bayes": lambda _: M.gbt(fits),
        "from pignistic": lambda _: M.pignistic_inverse(chances),
        "max pl": M.max_pl,
        "max bel": M.max_bel,
    }


def evtools(labels: list[str]) -> Operations:
    from evtools import combinations as rules
    from evtools import corrections, decision
    from evtools.dsvector import DSVector as M

    one, two, utility = frozenset(labels[:1]), frozenset(labels[:2]), -costs(labels)
    context = {frozenset([label]): 0.9 if i < 3 else 1.0 for i, label in enumerate(labels)}
    both_ways = {"dempster": rules.dempster, "conjunctive": rules.crc, "disjunctive": rules.drc}
    return {
        "build": partial(M.from_sparse, labels),
        "read": lambda m: m[one],
        **both_ways,
        **{f"{name}/dense": partial(rule, method="dense") for name, rule in both_ways.items()},
        "cautious": rules.cautious,
        "bold": rules.bold,
        **{f"table of {view}": call(f"to_{view}") for view in ("bel", "pl", "q", "w")},
        "bel and back": lambda m: m.to_bel().to_m(),
        "contour": M.contour,
        "pignistic": M.to_betp,
        "plausibility transform": M.to_plp,
        "discount": lambda m: corrections.discount(m, 0.9),
        "contextual discount": lambda m: corrections.contextual_discount(m, context),
        "condition": lambda m: rules.condition(m, two),
        "balloon": lambda m: rules.decondition(m, two),
        "max pl": decision.maximax,
        "max bel": decision.maximin,
        "max BetP": decision.pignistic_decision,
        "expected loss": lambda m: decision.pignistic_decision(m, utility),
        "upper loss": lambda m: decision.maximin(m, utility),
        "Hurwicz": lambda m: decision.hurwicz(m, utility, alpha=0.3),
        "interval dominance": decision.strong_dominance,
        "weak dominance": decision.weak_dominance,
    }


def evidencelib(labels: list[str]) -> Operations:
    from evidencelib import Frame
    from evidencelib import MassFunction as M

    frame = Frame.dst(labels)
    one, two = frame.proposition(labels[:1]), frame.proposition(labels[:2])
    return {
        "build": frame.mass,
        "read": call("mass", one),
        **{rule: getattr(M, rule) for rule in ("dempster", "disjunctive", "yager", "pcr5", "pcr6")},
        "conjunctive": M.conjunctive,
        "dubois-prade": M.dubois_prade,
        "distance": M.jousselme_distance,
        "bel": call("belief", two),
        "pl": call("plausibility", two),
        "q": call("commonality", two),
        "pignistic": M.pignistic,
        "non-specificity": M.nonspecificity,
        "discount": call("discount", 0.9),
        "max pl": call("decision", "plausibility"),
        "max bel": call("decision", "belief"),
        "max BetP": call("decision", "pignistic"),
    }


def dstz(labels: list[str]) -> Operations:
    from dstz.core.atom import Element
    from dstz.core.distribution import Evidence
    from dstz.evpiece import dual, single
    from dstz.math import func

    one, two = Element(set(labels[:1])), Element(set(labels[:2]))
    return {
        "build": lambda masses: Evidence({Element(set(a)): m for a, m in masses.items()}),
        "read": call("get", one, 0.0),
        "dempster": dual.ds_rule,
        "conjunctive": dual.disjunctive_rule,  # the two names are the other way round there
        "disjunctive": dual.conjunctive_rule,
        **{view: partial(getattr(func, view), two) for view in ("bel", "pl", "q")},
        "contour": single.contour_transformation,
        "pignistic": single.pignistic_probability_transformation,
        "discount": lambda m: single.shafer_discounting(m, 0.9),
    }


PEERS = pybelief, pyds, evtools, evidencelib, dstz
