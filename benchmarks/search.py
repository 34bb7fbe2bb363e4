"""The search: its time, its energy against a long run, and against PyMaxflow on a Potts energy.

Energies are compared above each segment's lowest cost. The frames are those of `unizg:test`.
"""

import timeit
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from maxflow import GraphFloat
from maxflow.fastmin import aexpansion_grid
from measure import Target, yardstick

import evgram as eg
from evgram.belief import Consonant, Floats
from evgram.grammar import Annealing, Grammar, Problem, Weights, search
from evgram.parse import Parse
from evgram.scene import Classes, Ints, Segments

SIDE = 7  # pixels, of a segment of the grid


def against_a_long_run(parse: Parse) -> dict[str, float]:
    problem = parse.graph.problem
    floor = problem.graph.unary.min(axis=1).sum()
    long = min(search(problem, Annealing(sweeps=20 * Annealing.sweeps))[1])
    excess = (min(parse.energies) - floor) / (long - floor) - 1
    return {"seconds": parse.seconds["search"], "excess (%)": 100 * excess}


def potts_energy(unary: Floats, edges: Ints, cost: float, labels: Ints) -> float:
    cut = np.count_nonzero(labels[edges[:, 0]] != labels[edges[:, 1]])
    return unary[np.arange(len(labels)), labels].sum() - unary.min(axis=1).sum() + cost * cut


def peer_on_graph(unary: Floats, edges: Ints, cost: float) -> Ints:
    """PyMaxflow's own alpha-expansion is for grids, so this gives its cuts any graph."""
    labels, (i, j), nodes = unary.argmin(axis=1), edges.T, np.arange(len(unary))
    alpha = settled = 0
    while settled < unary.shape[1]:
        neither, only_i, only_j = labels[i] != labels[j], labels[j] != alpha, labels[i] != alpha
        link = cost * (1.0 * only_i + only_j - neither) / 2
        loss = unary[:, alpha] - unary[nodes, labels]
        for end, only in (i, only_i), (j, only_j):
            loss += np.bincount(end, cost * (1.0 * only - neither) - link, len(nodes))
        graph = GraphFloat(len(nodes), len(edges))
        graph.add_nodes(len(nodes))
        graph.add_edges(i, j, link, link)
        graph.add_grid_tedges(nodes, np.maximum(loss, 0), np.maximum(-loss, 0))
        gain = np.maximum(-loss, 0).sum() - graph.maxflow()
        if gain > 1e-6:
            labels[graph.get_grid_segments(nodes)] = alpha
        alpha, settled = (alpha + 1) % unary.shape[1], 1 if gain > 1e-6 else settled + 1
    return labels


def against_the_peer(parse: Parse) -> Iterator[dict[str, Any]]:
    """Local fusion's evidence, under a grammar whose only rule is the cost of a boundary."""
    classes = Classes(tuple(replace(member, thing=False) for member in parse.classes))
    rows, columns = np.indices(parse.scene.shape) // SIDE
    grid = Segments(parse.scene, rows * (columns.max() + 1) + columns)
    seen = parse.segments.ids[tuple(grid.centre.astype(int).T[::-1])]
    for layout, segments, kept in ("segments", parse.segments, slice(None)), ("grid", grid, seen):
        evidence = Consonant(classes.frame, parse.fused.contour()[kept])
        for cost in 0.3, 1, 3:
            grammar = Grammar(classes, weights=Weights(boundary_cost=cost))
            problem = Problem(grammar, segments, evidence)
            unary, edges = problem.graph.unary, segments.edges
            peer = partial(peer_on_graph, unary, edges, cost)
            if layout == "grid":
                shaped = unary.reshape(rows.max() + 1, -1, len(classes))
                peer = partial(aexpansion_grid, shaped, cost * (1 - np.eye(len(classes))))
            ours = min(search(problem)[1]) - unary.min(axis=1).sum()
            theirs = potts_energy(unary, edges, cost, peer().ravel())
            seconds = [
                min(timeit.repeat(c, number=1, repeat=3)) for c in (partial(search, problem), peer)
            ]
            excess, ratio = 100 * (ours / theirs - 1), seconds[0] / seconds[1]
            yield {"case": f"Potts {cost} on {layout}", "excess (%)": excess, "time": ratio}


def measure() -> tuple[pd.DataFrame, list[Target]]:
    model, frames = eg.Model.load("unizg"), eg.datasets.load("unizg:test")
    model.parse(frames[0])
    y = yardstick()
    long = pd.DataFrame(against_a_long_run(model.parse(scene)) for scene in frames)
    long = long.assign(case="A run 20 times as long", time=long.pop("seconds") / y)
    local = (model.parse(scene, "local", "objects") for scene in frames[::8])
    peer = pd.DataFrame(row for parse in local for row in against_the_peer(parse))
    table = pd.concat([long, peer]).groupby("case", sort=False).agg(["median", "max"])
    return table, [
        Target("The search (Y), median", long["time"].median(), 0.5),
        Target("Its energy over a run 20 times as long (%), mean", long["excess (%)"].mean(), 1),
        Target("Frames where that is over 1%", (long["excess (%)"] > 1).sum(), 0),
        Target("Its energy over a run 20 times as long (%), worst", long["excess (%)"].max(), 1),
        Target("Its energy over PyMaxflow's (%), worst", peer["excess (%)"].max(), 1),
        Target("Its time over PyMaxflow's, worst", peer["time"].max(), 2),
    ]
