"""Parse files, which hold a parse with its scene and all of its evidence."""

from typing import Any

import numpy as np
import shapely

from evgram.archive import Format, Members, members_of
from evgram.belief import Consonant, Frame, MassBatch, OneAgainstAll
from evgram.belief.batch import SparseBatch
from evgram.belief.pooling import Discounted, Mixture, Pooled, Separable, Witness
from evgram.grammar import ParseGraph
from evgram.grammar.propagation import Beliefs
from evgram.maps.alignment import Alignment
from evgram.maps.projection import Plan
from evgram.parse import Parse
from evgram.scene import Camera, Lens, Pose, Scene, Segments
from evgram.scene.streetmap import Grid, StreetMap
from evgram.sources.base import Answer, Fusion, Reading, log_contour
from evgram.sources.map import AlignedMap, View
from evgram.storage import OF_GRAMMARS

KINDS: dict[str, type] = OF_GRAMMARS | {
    "parse": Parse,
    "fusion": Fusion,
    "answer": Answer,
    "reading": Reading,
    "beliefs": Beliefs,
    "segments": Segments,
    "scene": Scene,
    "camera": Camera,
    "lens": Lens,
    "pose": Pose,
    "street map": StreetMap,
    "grid": Grid,
    "aligned map": AlignedMap,
    "view": View,
    "plan": Plan,
    "alignment": Alignment,
    "frame": Frame,
    "batch": MassBatch,
    "sparse": SparseBatch,
    "consonant": Consonant,
    "one against all": OneAgainstAll,
    "separable": Separable,
    "pooled": Pooled,
    "witness": Witness,
    "mixture": Mixture,
    "discounted": Discounted,
}


def _members(item: Any) -> Members:
    match item:
        case Frame():
            return {"labels": item.labels}
        case SparseBatch():
            return {"frame": item.frame, "ragged": item._ragged, "removed": item._removed}
        case MassBatch():
            focal = {"sets": [*item.focal], "masses": np.array([*item.focal.values()])}
            return {"frame": item.frame, **focal, "removed": item._removed}
        case Fusion():  # those follow from the rest
            return {name: x for name, x in members_of(item).items() if name != "log_contours"}
        case Beliefs():
            return members_of(item) | {"wholes": [*item.wholes.items()]}
        case StreetMap():
            return members_of(item) | {"shapes": [*shapely.to_wkb(item.shapes, hex=True)]}
        case Parse(graph=ParseGraph() as graph):  # its problem follows from the fusion
            return members_of(item) | {
                "graph": (graph.problem.grammar, graph.objects, graph.wholes)
            }
    return members_of(item)


def _build(kind: str, members: Members, version: int) -> Any:
    match kind, members:
        case "batch", {"frame": frame, "sets": sets, "masses": masses, "removed": removed}:
            return MassBatch.from_bits(frame, dict(zip(sets, masses, strict=True)), removed)
        case "fusion", {"sources": sources, "discounts": trust}:
            logs = {name: log_contour(x, trust[name]) for name, x in sources.items()}
            members["log_contours"] = logs
        case "beliefs", {"wholes": wholes}:
            members["wholes"] = dict(wholes)
        case "street map", {"shapes": shapes}:
            members["shapes"] = shapely.from_wkb(np.array(shapes, object))
        case "parse", {"fusion": fusion, "graph": (grammar, objects, wholes)}:
            members["graph"] = ParseGraph(fusion.problem(grammar), objects, wholes)
    return KINDS[kind](**members)


_CURE = "Save its maps, such as `labels` and `ignorance`, as arrays."
PARSE = Format("parse", 1, KINDS, _build, _members, _CURE)
