"""Belief functions beside the installed peers, in one run. Needs the extra `peers`, and Unix.

Each time is the least of several interleaved rounds over a pool of random inputs. A rule is timed
through to a mass that is read, and every peer must give the same mass.
"""

import argparse
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from peers import PEERS, Operations, evgram

import evgram as eg
from evgram.belief.rules import RULES

PATIENCE = 3.0  # seconds, after which a peer's call is given up
ITEMS, SOURCES = 9000, 6

Sets = Callable[[np.random.Generator, int], list[int]]  # bit sets on a frame of so many labels
Job = tuple[Callable[..., Any], list[Any]]  # a call, and each of the arguments to time it on


def every(rng: np.random.Generator, n: int) -> list[int]:
    return rng.permutation(range(1, 2**n)).tolist()


def singletons(_: np.random.Generator, n: int) -> list[int]:
    return [*(1 << i for i in range(n)), 2**n - 1]


def arbitrary(rng: np.random.Generator, n: int, share: float = 0.5, count: int = 15) -> list[int]:
    """The frame, and sets in which each label has the chance `share`."""
    sets = {2**n - 1}
    while len(sets) < count:
        sets.add(sum(1 << i for i in range(n) if rng.random() < share) or 1)
    return list(sets)


PAIRS: dict[str, tuple[int, Sets]] = {
    "3 classes, 7 sets": (3, every),
    "14 classes, singletons": (14, singletons),
    "14 classes, 15 small sets": (14, partial(arbitrary, share=0.2)),
    "14 classes, 15 large sets": (14, arbitrary),
    "10 classes, dense": (10, every),
}
UNTUNED: dict[str, tuple[int, Sets]] = {
    "2 classes, 2 sets": (2, partial(arbitrary, count=2)),
    "6 classes, 9 sets": (6, partial(arbitrary, count=9)),
    "20 classes, 200 sets": (20, partial(arbitrary, count=200)),
    "150 classes, 12 sets": (150, partial(arbitrary, share=0.1, count=12)),
}


def names(n: int) -> list[str]:
    return [f"c{i}" for i in range(n)]


def masses(rng: np.random.Generator, sets: list[int], n: int) -> dict[frozenset[str], float]:
    subsets = (frozenset(f"c{i}" for i in range(n) if bits >> i & 1) for bits in sets)
    return dict(zip(subsets, rng.dirichlet(np.ones(len(sets))).tolist(), strict=True))


def libraries(n: int) -> dict[str, Operations]:
    found = {"evgram": evgram(names(n))}
    for peer in PEERS:
        with suppress(ImportError):
            found[peer.__name__] = peer(names(n))
    return found


def give_up(*_: object) -> None:
    raise TimeoutError


def timed(function: Callable[..., Any], inputs: list[Any]) -> float:
    start = time.perf_counter()
    for arguments in inputs:
        function(*arguments)
    return (time.perf_counter() - start) / len(inputs)


def quickest(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """Each job's least seconds for one call, over interleaved rounds."""
    turns = [[timed(*job) for job in jobs.values()] for _ in range(rounds)]
    return dict(zip(jobs, np.min(turns, axis=0).tolist(), strict=True))


def race(jobs: dict[str, Job], rounds: int = 9) -> tuple[dict[str, float], dict[str, Any]]:
    """Each library's seconds for one call, and its first answer. A peer that fails is left out."""
    rough, answers = {}, {}
    for name, (function, inputs) in jobs.items():
        ours = name == "evgram"
        signal.setitimer(signal.ITIMER_REAL, 0 if ours else PATIENCE)
        with suppress(*() if ours else [Exception]):
            answers[name] = function(*inputs[0])
            signal.setitimer(signal.ITIMER_REAL, 0)
            rough[name] = timed(function, inputs[:1])
        signal.setitimer(signal.ITIMER_REAL, 0)
    fastest = min((t for name, t in rough.items() if name != "evgram"), default=0)
    finalists = {}
    for name, seconds in rough.items():
        if name == "evgram" or seconds < 4 * fastest:
            function, inputs = jobs[name]
            calls = int(np.clip(0.004 / seconds, len(inputs) if seconds < 1e-3 else 1, 3000))
            finalists[name] = function, list(islice(cycle(inputs), calls))
    return quickest(finalists, rounds), answers


def row(case: str, step: str, seconds: dict[str, float]) -> dict[str, Any]:
    ours = seconds.pop("evgram")
    peer = min(seconds, key=seconds.__getitem__, default="none")
    theirs = seconds.get(peer, np.nan)
    times = {"evgram µs": ours * 1e6, "peer µs": theirs * 1e6, "ratio": theirs / ours}
    return {"case": case, "step": step, "fastest peer": peer, **times}


def through(step: Callable[..., Any], read: Callable[[Any], float], arity: int) -> Any:
    return (lambda a: read(step(a))) if arity == 1 else (lambda a, b: read(step(a, b)))


def single(case: str, n: int, sets: Sets, steps: list[str] | None) -> Iterator[dict[str, Any]]:
    """Operations on one or two mass functions: these steps, or all."""
    rng, found = np.random.default_rng(n), libraries(n)
    pool = [masses(rng, sets(rng, n), n) for _ in range(17 if n != 10 else 2)]
    for step in steps or [s for s in found["evgram"] if s not in ("read", "average", "murphy")]:
        sources, jobs, kind = pool, {}, step.split(",")[0]
        if step == "bold":  # which needs mass on the empty set
            sources = [{a: m / 2 for a, m in s.items()} | {frozenset(): 0.5} for s in pool]
        arity = 2 if kind in (*RULES, "distance") else 1
        for name, library in found.items():
            for variant, function in library.items():
                operation, slash, way = variant.partition("/")
                if operation == (step if name == "evgram" else kind):
                    built = sources if step == "build" else [*map(library["build"], sources)]
                    if kind in ("build", *RULES):
                        function = through(function, library["read"], arity)
                    calls = [built[i : i + arity] for i in range(len(built) - 1)]
                    jobs[name + slash + way] = function, calls
        try:
            seconds, answers = race(jobs)
        except ValueError:  # past evgram's limits
            continue
        if step in RULES and np.ptp([*answers.values()]) > 1e-6:
            print(f"{case}, {step}: the masses differ: {answers}")
        yield row(case, step, seconds)


def batches(case: str, sets: Sets, shared: bool, sample: int) -> Iterator[dict[str, Any]]:
    """Dempster's rule on ITEMS × SOURCES. The peers are timed on a sample of items, and scaled."""
    rng, found, frame = np.random.default_rng(0), libraries(14), eg.Frame(names(14))
    if shared:
        subsets = [[*masses(rng, sets(rng, 14), 14)] for _ in range(SOURCES)]
        tables = [rng.dirichlet(np.ones(len(own)), ITEMS) for own in subsets]
        sources = [
            [dict(zip(own, values, strict=True)) for values in table[:sample].tolist()]
            for own, table in zip(subsets, tables, strict=True)
        ]
    else:
        sources = [[masses(rng, sets(rng, 14), 14) for _ in range(ITEMS)] for _ in range(SOURCES)]

    def build() -> list[eg.MassBatch]:
        if shared:
            return [eg.MassBatch(frame, *pair) for pair in zip(subsets, tables, strict=True)]
        return [eg.MassBatch.from_dicts(frame, source) for source in sources]

    def build_each(library: Operations, items: list[list[Any]]) -> list[float]:
        return [library["read"](library["build"](m)) for item in items for m in item]

    def fuse_each(library: Operations, items: list[list[Any]]) -> list[float]:
        return [library["read"](reduce(library["dempster"], item)) for item in items]

    building: dict[str, Job] = {"evgram": (lambda: [batch["c0"] for batch in build()], [()])}
    fusing: dict[str, Job] = {"evgram": (lambda *b: eg.combine(*b)["c0"], [build()])}
    for name, library in [*found.items()][1:]:
        items = [[source[i] for source in sources] for i in range(sample)]
        building[name] = build_each, [(library, items if shared else sources)]
        fusing[name] = fuse_each, [(library, [[*map(library["build"], item)] for item in items])]
    for step, jobs in ("build", building), ("dempster", fusing):
        seconds, answers = race(jobs, 5)
        if step == "dempster" and np.ptp([a[:sample] for a in answers.values()], 0).max() > 1e-6:
            print(f"{case}: the masses differ")
        whole = step == "build" and not shared  # a sample would stay in the processor's cache
        scale = {name: 1 if name == "evgram" or whole else ITEMS / sample for name in seconds}
        yield row(case, step, {name: t * scale[name] for name, t in seconds.items()})


def imports() -> pd.Series:
    """Seconds in a new process, the interpreter's start aside, as ratios to importing NumPy."""
    pair = "f = eg.Frame(['a', 'b']); m = eg.Mass(f, {'a': 0.5, f: 0.5}); (m & m)['a']"
    batch = "f = eg.Frame(['a', 'b']); m = eg.MassBatch(f, ['a', f], [[0.5, 0.5]]); (m & m)['a']"
    codes = {
        "import numpy": "import numpy",
        "import evgram": "import evgram",
        "and a first combination": f"import evgram as eg; {pair}",
        "and a first combination of batches": f"import evgram as eg; {batch}",
    }
    script = "import time; t = time.perf_counter(); {}; print(time.perf_counter() - t)"
    runs = [
        [
            float(subprocess.check_output([sys.executable, "-c", script.format(c)]))
            for c in codes.values()
        ]
        for _ in range(9)
    ]
    seconds = pd.DataFrame(runs, columns=list(codes)).min()
    return seconds / seconds.iloc[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="also each rule, view and decision")
    everything = parser.parse_args().all
    signal.signal(signal.SIGALRM, give_up)
    show = partial(pd.DataFrame.to_string, float_format="{:,.1f}".format)

    steps = ["build", "dempster", "dempster, by combine()"]
    rows = [r for case, (n, sets) in PAIRS.items() for r in single(case, n, sets, steps)]
    rows += batches("9000 × 6, singletons", singletons, True, 300)
    rows += batches("9000 × 6, 15 small sets", partial(arbitrary, share=0.2), True, 100)
    rows += batches("9000 × 6, 15 large sets", arbitrary, True, 20)
    rows += batches("9000 × 6, 6 sets, each item its own", partial(arbitrary, count=6), False, 200)
    print(show(pd.DataFrame(rows), index=False), imports().round(2).to_string(), sep="\n\n")
    if everything:
        cases = PAIRS | UNTUNED
        table = pd.DataFrame(r for case in cases for r in single(case, *cases[case], None))
        ratios = table.pivot_table("ratio", "step", "case", sort=False)
        print("\nThe fastest peer's time over evgram's\n" + show(ratios, na_rep=""))


if __name__ == "__main__":
    main()
