"""The terminals of a parse: a scene's segments, or the nodes of any graph."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from evgram.belief import Floats
from evgram.scene import Ints, Segments


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Terminals:
    """The nodes of any graph, to be parsed in place of a scene's `Segments`.

    Each counts as one pixel. It has no colour and no depth, so rules about those say nothing.

    Parameters
    ----------
    data : array_like or DataFrame
        A row for each node. Your own attributes read it, as ``terminals.data``.
    edges : (edges, 2) array_like of int
        The pairs of nodes that touch.
    centre : (nodes, 2) array_like, optional
        Each node's column and row, which count rightwards and downwards. By default, the nodes
        stand in one row from left to right.

    Examples
    --------
    >>> Terminals.chain([0.0, 0.8, 0.9, 0.1]).edges.tolist()
    [[0, 1], [1, 2], [2, 3]]
    """

    data: Any
    edges: Ints  # i < j, sorted, each pair once
    centre: Floats

    def __init__(self, data: Any, edges: ArrayLike, centre: ArrayLike | None = None) -> None:
        data = data if hasattr(data, "shape") else np.asarray(data)
        count, pairs = len(data), np.asarray(edges)
        pairs = pairs if pairs.size else np.zeros((0, 2), int)
        whole = pairs.dtype.kind in "iu" and pairs.shape[1:] == (2,)
        if not (count and whole and ((pairs >= 0) & (pairs < count)).all()):
            raise ValueError(f"The edges must be pairs of node numbers, from 0 to {count - 1}.")
        row = np.column_stack([np.arange(count), np.zeros(count)])
        places = np.asarray(row if centre is None else centre, float)
        if places.shape != (count, 2) or not np.isfinite(places).all():
            raise ValueError(
                f"Give each of the {count} nodes a finite column and row as its centre."
            )
        pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
        vars(self).update(data=data, edges=pairs.astype(np.int64), centre=places)

    @classmethod
    def chain(cls, data: Any) -> Self:
        """Return the graph of a signal, in which each sample touches the next.

        Parameters
        ----------
        data : array_like or DataFrame
            The samples, in order.
        """
        return cls(data, np.arange(len(data) - 1)[:, None] + [0, 1])

    def __len__(self) -> int:
        return len(self.centre)

    def __repr__(self) -> str:
        return f"Terminals({len(self)} nodes, {len(self.edges)} edges)"

    @cached_property
    def sides(self) -> Ints:
        """For each edge, whether i is above, below, left of or right of j: (edges, 4)."""
        du, dv = (self.centre[self.edges[:, 1]] - self.centre[self.edges[:, 0]]).T
        return np.eye(4, dtype=int)[np.column_stack([dv, -dv, du, -du]).argmax(axis=1)]

    @property
    def area(self) -> Ints:
        """One pixel for each node."""
        return np.ones(len(self), int)

    @property
    def perimeter(self) -> Floats:
        """That of a pixel, or the node's number of edges if that is more."""
        return np.maximum(np.bincount(self.edges.ravel(), minlength=len(self)), 4.0)

    @property
    def points(self) -> Floats:
        """Unknown, as are `colour`, `scale` and `elevation`."""
        return np.full((len(self), 3), np.nan)

    @property
    def scale(self) -> Floats:
        """Unknown."""
        return np.full(len(self), np.nan)

    colour, elevation, zoom = points, scale, 1.0


Parsable = Segments | Terminals
