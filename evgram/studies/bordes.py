"""The experiments of Bordes et al. (5.3), by three-fold cross-validation over whole drives."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evgram._parallel import Jobs, Workers
from evgram.belief import Consonant
from evgram.datasets import Dataset, Entry
from evgram.experiments import Evaluation, Report, Variant
from evgram.experiments.results import ALL
from evgram.grammar import Annealing, Grammar, Problem, search
from evgram.grammar.graph import Graph
from evgram.grammar.learning import learn
from evgram.grammar.search import SCHEDULES
from evgram.model import Method, Model
from evgram.scene import Scene, Segments
from evgram.scene.segments import MAX_PIXELS, sum_by
from evgram.studies.folds import Fold, Folds, remember

OURS: Method = "evidential"
METHODS: tuple[Method, ...] = "local", "crf", "stacked", "stochastic", OURS
ALONE = "rules alone"  # the evidential grammar as the paper has it, with no context network
WITHOUT = {method: f"{method} without objects" for method in METHODS} | {OURS: ALONE}
MEASURES = ["mean IoU", "mean class accuracy", "mean accuracy of things"]

LIMITS, SWEEPS = (2, 3, 5, 10, 30), (5, 10, 20, 160)
RULES = {
    "edge": ("inside", "boundary"),  # an edge costs the ratio of these two
    **{kind: (kind,) for kind in ("contact", "relation", "shape", "specification")},
}
CROP = 32  # pixels along the side of an image on which the two criteria are compared

SIZES = 5, 20, "all"  # frames that the rules are counted on
ESTIMATES = "maximum likelihood", "add-one"
WRITTEN = "common-sense"  # the grammar of written rules
NOISE = 0.3  # a loss of mean IoU that another seed of the search could cause
GENTLE = 0.2  # the share of the mean IoU that a failed sensor may cost
LARGE_LIMIT = 100  # focal sets; with no limit, one frame of 14 classes can take over a minute
COARSE, FINE = ("unizg", "vegetation"), ("tree", "grass")  # a shipped model's class, and its parts


def cross_validate(
    dataset: Dataset, sources: str = "paper", step: int = 1, jobs: Jobs = -1, progress: bool = True
) -> Report:
    """Compare every method on the same evidence, with the context network and without it.

    Each fold is scored by models that were trained and tuned on the other two. The models and the
    scores are cached, and `ablate` and `check_claims` share the models.

    Parameters
    ----------
    dataset : Dataset
        Five or more labelled frames.
    sources : {"paper", "default", "deep"}
        The set of sources.
    step : int
        One in so many frames is scored. All are trained on.
    jobs, progress : int or str, bool
        As in `Model.fit`.

    Returns
    -------
    Report
        With the tables `methods`, `scores`, `gains`, `verdicts`, `abstention`, `label_sets` and
        `frames`.
    """
    folds = Folds.of(dataset, sources, jobs, progress)
    found = folds.score(_methods, step)
    parts = {"all": found}
    stereo = {entry.name for entry in dataset.entries if entry.stereo}
    if stereo & {*found.frames} and {*found.frames} - stereo:
        parts["with stereo"] = found.subset([name for name in found.frames if name in stereo])
        parts["without stereo"] = found.subset([n for n in found.frames if n not in stereo])
    pairs = [(OURS, over) for over in METHODS[:-1]] + [(ALONE, WITHOUT[m]) for m in METHODS[:-1]]
    verdicts = pd.DataFrame(judge(found, "Table 1", a, b, m) for a, b in pairs for m in MEASURES)
    table, fold = found.table(), {n: k for k, one in enumerate(folds.folds) for n in one.test.names}
    rows = [table.loc["mean IoU", list(names)].to_numpy() for names in (METHODS, WITHOUT.values())]
    methods = pd.DataFrame(rows, ["with the context network", "without it"], METHODS)
    scores = [part.scores().assign(frames=name) for name, part in parts.items()]
    frames = zip(found.frames, map(fold.get, found.frames), found.stretches, strict=True)
    tables = found.tables() | {
        "methods": methods.reset_index(names="mean IoU"),
        "scores": pd.concat(scores, ignore_index=True),
        "gains": pd.concat([found.gains(*x) for x in [*pairs, (OURS, ALONE)]], ignore_index=True),
        "verdicts": verdicts,
        "frames": pd.DataFrame(frames, columns=["frame", "fold", "stretch"]),
    }
    summary = [methods.rename_axis(columns="mean IoU"), table, by_claim(verdicts)]
    return Report(_title(dataset, found, sources), tables, summary)


def _methods(fold: Fold) -> dict[str, Variant]:
    variants: dict[str, Variant] = {method: Variant(fold.model, method) for method in METHODS}
    return variants | {name: Variant(fold.alone, method) for method, name in WITHOUT.items()}


def ablate(
    dataset: Dataset, sources: str = "paper", step: int = 8, jobs: Jobs = -1, progress: bool = True
) -> Report:
    """Measure what each source, kind of rule and setting is worth, with no retraining.

    Sources are taken from the whole parser. Rules and settings are changed without the context
    network, which would mask them. Another seed shows the noise of the search.

    Parameters
    ----------
    dataset, sources, step : Dataset, str, int
        As in `cross_validate`.
    jobs, progress : int or str, bool
        As in `Model.fit`.

    Returns
    -------
    Report
        With the tables `scores`, `gains` and `criteria`.
    """
    folds = Folds.of(dataset, sources, jobs, progress)
    found = folds.score(_ablations, step)
    gains = pd.concat(
        found.gains(name, OURS if name.startswith("without") else ALONE)
        for name in found.methods
        if name not in (OURS, ALONE)
    ).reset_index(drop=True)

    def on_crops() -> pd.DataFrame:
        crops = [(k, entry) for k, f in enumerate(folds.folds) for entry in f.test.entries[::step]]
        models = [fold.model for fold in folds.folds]

        def compare(job: tuple[int, Entry]) -> dict[str, Any]:
            return _compare_criteria(models[job[0]], job[1].read())

        return pd.DataFrame(Workers(jobs, progress).map(compare, crops, "Crops"))

    crops = remember(on_crops, folds.key, "crops", step)
    table = found.table().T
    shown = table.filter(["mean IoU", "mean class accuracy", "PQ of car", "milliseconds"])
    change = gains[gains.measure == "mean IoU"].set_index("method")[["value", "low", "high"]]
    summary = [
        shown.join(change.rename(columns={"value": "change in mean IoU"})),
        crops.drop(columns="frame").astype(float).agg(["mean", "max"]).T.map("{:.3g}".format),
    ]
    tables = {"scores": found.scores(), "gains": gains, "criteria": crops}
    return Report(_title(dataset, found, sources), tables, summary)


def _ablations(fold: Fold) -> dict[str, Variant]:
    model, alone = fold.model, fold.alone
    searches = {f"{n} sweeps": Annealing(sweeps=n) for n in SWEEPS}
    others = (name for name in SCHEDULES if name != Annealing.schedule)
    searches |= {f"{name} schedule": Annealing(schedule=name) for name in others}
    return {
        OURS: Variant(model),
        **{f"without {name}": Variant(model.without(name)) for name in model.source_names},
        ALONE: Variant(alone),
        **{f"no {name} rules": Variant(drop_rules(alone, kinds)) for name, kinds in RULES.items()},
        "no rules": Variant(drop_rules(alone, sum(RULES.values(), ()))),
        **{f"f = {f}": Variant(alone, f=f) for f in LIMITS},
        **{name: Variant(alone, annealing=search) for name, search in searches.items()},
        "another seed": Variant(alone, annealing=Annealing(seed=1)),
    }


def drop_rules(model: Model, kinds: tuple[str, ...]) -> Model:
    learned, written = (
        tuple(rule for rule in rules if rule.kind not in kinds)
        for rules in (model.grammar.learned, model.grammar.written)
    )
    return model.with_grammar(replace(model.grammar, learned=learned, written=written))


def _compare_criteria(model: Model, scene: Scene) -> dict[str, Any]:
    """Search by both criteria on the most mixed of 100 random crops, cut into a few parts."""
    scene = scene.shrunk(MAX_PIXELS)
    parse = model.parse(scene)
    corners = np.random.default_rng(0).integers(np.subtract(scene.shape, CROP - 1), size=(100, 2))
    windows = [np.s_[v : v + CROP, u : u + CROP] for v, u in corners]
    window = max(windows, key=lambda w: len(np.unique(parse.labels[w])))
    crop = Scene("crop", scene.image[window])
    kept, ids = np.unique(parse.segments.ids[window], return_inverse=True)
    ((parts, _),) = Graph.of(Segments(crop, ids)).parts(np.zeros(len(kept), int), rounds=1)
    count = parts.max() + 1
    pooled = sum_by(parts, np.log(parse.fused.contour()[kept]), count)
    problem = Problem(
        model.grammar, Segments(crop, parts[ids]), Consonant.from_log(model.classes.frame, pooled)
    )

    row: dict[str, Any] = {"frame": scene.name, "segments": count}
    found = {}
    for criterion in ("bound", "conflict"):
        start = time.perf_counter()
        found[criterion], energies = search(problem, Annealing(criterion=criterion))
        row |= {f"{criterion}: seconds": time.perf_counter() - start, criterion: min(energies)}
    weight = found["bound"].network().conflict_weight(15)
    labels = [g.propagate().objects.contour().argmax(axis=1)[g.objects] for g in found.values()]
    return row | {
        "same partition": np.array_equal(found["bound"].objects, found["conflict"].objects),
        "same labels": np.array_equal(labels[0], labels[1]),
        "bound − W, of the bound's parse": row["bound"] - weight,
        "W of the bound's parse − least W": weight - row["conflict"],
    }


def check_claims(
    dataset: Dataset, sources: str = "paper", step: int = 6, jobs: Jobs = -1, progress: bool = True
) -> Report:
    """Give each claim of the paper a verdict.

    A claim is that one method gains more than a margin over another. It holds if the whole interval
    of the gain is above the margin, fails if none of it is, and is otherwise undecided. Refinement
    is tried only if tree and grass are labelled, on the frames with stereo.

    Parameters
    ----------
    dataset, sources, step : Dataset, str, int
        As in `cross_validate`.
    jobs, progress : int or str, bool
        As in `Model.fit`.

    Returns
    -------
    Report
        With the tables `scores` and `verdicts`.
    """
    folds = Folds.of(dataset, sources, jobs, progress)
    found = [folds.score(_claims, step)]
    verdicts = list(_verdicts(found[0]))
    if {*FINE} <= {*folds.folds[0].model.classes.names} and any(e.stereo for e in dataset.entries):
        found.append(folds.score(_refinements, only=lambda entry: entry.stereo))
        claim = "A class can be refined with no retraining"
        verdicts += [judge(found[1], claim, "refined", "unrefined", "IoU", name) for name in FINE]
    scores = pd.concat([one.scores() for one in found], ignore_index=True)
    table = pd.DataFrame(verdicts)
    shown = pd.concat([one.table().T[[*MEASURES, "milliseconds"]] for one in found])
    tables = {"scores": scores, "verdicts": table}
    return Report(_title(dataset, found[0], sources), tables, [shown, by_claim(table)])


def estimates(grammar: Grammar) -> dict[str, Grammar]:
    """A grammar as it is, and with its learned rules as each kind of probability."""
    others = {name: grammar.stochastic(add_one=name == "add-one") for name in ESTIMATES}
    return {OURS: grammar, **others}


def judge_rules(found: Evaluation, sizes: Iterable[str], usual: str) -> Iterator[dict[str, Any]]:
    """Judge the `estimates`, named "<estimate>, <size>", and the focal limit of method `usual`."""
    for size in sizes:
        for estimate in ESTIMATES:
            methods = f"{OURS}, {size}", f"{estimate}, {size}"
            yield judge(found, "Evidential rules beat probabilities", *methods)
    yield judge(found, "f = 15 loses nothing", usual, f"f = {LARGE_LIMIT}", margin=-NOISE)


def _verdicts(found: Evaluation) -> Iterator[dict[str, Any]]:
    yield from judge_rules(found, (f"{size} frames" for size in SIZES), ALONE)
    margin = -GENTLE * found.table()[OURS]["mean IoU"]
    for fault in FAULTS:
        yield judge(found, "A failed sensor degrades gently", fault, OURS, margin=margin)
    for size in SIZES[::2]:
        methods = f"written rules, {size} frames", f"{OURS}, {size} frames"
        yield judge(found, "A written rule helps with no retraining", *methods)


def _claims(fold: Fold) -> dict[str, Variant]:
    """Only the rules are counted on few frames; the sources have seen them all."""
    alone, variants = fold.alone, {}
    order = np.random.default_rng(0).permutation(len(fold.trained.observations))
    for size in SIZES:
        frames = order[:size] if isinstance(size, int) else np.sort(order)
        seen = [one for i in frames for one in fold.trained.observations[i]]
        grammar = learn(Grammar(alone.classes, weights=alone.grammar.weights), seen)
        grammars = estimates(grammar)
        if size in SIZES[::2]:
            grammars["written rules"] = Grammar.load(WRITTEN, grammar)
        for name, one in grammars.items():
            variants[f"{name}, {size} frames"] = Variant(alone.with_grammar(one))
    variants |= {ALONE: Variant(alone), f"f = {LARGE_LIMIT}": Variant(alone, f=LARGE_LIMIT)}
    variants[OURS] = Variant(fold.model)
    return variants | {name: Variant(fold.model, fault=fault) for name, fault in FAULTS.items()}


def _refinements(fold: Fold) -> dict[str, Variant]:
    """Split a class of a model that never saw this dataset. Only `places` tells the parts apart."""
    classes = fold.model.classes
    into = [classes.members[classes.frame.index(name)] for name in FINE]
    model = Model.load(COARSE[0]).refine(COARSE[1], into)
    return {"unrefined": Variant(model.without("places")), "refined": Variant(model)}


def _misaligned(scene: Scene) -> Scene:
    """The depth is that of the mirror image, or the right camera has slipped by 8 rows."""
    return replace(
        scene,
        disparity=None if scene.disparity is None else scene.disparity[:, ::-1],
        right=None if scene.right is None else np.roll(scene.right, 8, axis=0),
    )


def _grey(scene: Scene) -> Scene:
    grey = scene.image.mean(axis=2, keepdims=True).astype(np.uint8)
    return replace(scene, image=grey.repeat(3, axis=2))


def _dark(scene: Scene) -> Scene:
    """Both cameras get half the brightness."""
    right = None if scene.right is None else scene.right // 2
    return replace(scene, image=scene.image // 2, right=right)


FAULTS = {
    "no depth": Scene.without_depth,
    "wrong depth": _misaligned,
    "half the brightness": _dark,
    "no colour": _grey,
}


def judge(
    evaluation: Evaluation,
    claim: str,
    method: str,
    over: str,
    measure: str = "mean IoU",
    name: str = ALL,
    margin: float = 0.0,
) -> dict[str, Any]:
    """Judge, by the 95% interval, the claim that a method gains over `margin` on another."""
    gain = evaluation.gains(method, over).set_index(["measure", "class"]).loc[measure, name]
    verdict = "holds" if gain.low > margin else "fails" if gain.high <= margin else "undecided"
    return {
        "claim": claim,
        "method": method,
        "over": over,
        "measure": measure if name == ALL else f"{measure} of {name}",
        "margin": margin,
        **gain[["value", "low", "high"]],
        "verdict": verdict,
    }


def by_claim(verdicts: pd.DataFrame) -> pd.DataFrame:
    return verdicts.set_index(["claim", "method", "over"])


def _title(dataset: Dataset, found: Evaluation, sources: str) -> str:
    return f"{dataset.name}, {len(found.frames)} frames in three folds, with the {sources} sources"
