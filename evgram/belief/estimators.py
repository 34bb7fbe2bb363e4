"""Evidential classifiers that judge by distance, as scikit-learn estimators."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors
from sklearn.utils import gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from evgram.belief.batch import MassBatch
from evgram.belief.checks import Floats
from evgram.belief.frame import Frame
from evgram.belief.prototypes import masses_of, squared_distances, support, weights_of

BLOCK = 2048  # items that meet all the prototypes at once
# The logs of γ times a class's variance. On classes that do not overlap, a free γ would fall to 0,
# and no item would be far.
SHARPNESS = -2.0, 8.0


class MassClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose predictions follow from its `predict_mass`."""

    def predict_mass(self, X: Any) -> MassBatch:
        """Return the evidence about each item, on ``frame_``, whose labels are ``classes_``.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in the form that `fit` took.
        """
        check_is_fitted(self)
        return self._masses(X)

    def predict_proba(self, X: Any) -> Floats:
        """Return the pignistic probability of each class, as an array (items, classes).

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in the form that `fit` took.
        """
        return self.predict_mass(X).pignistic()

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each item's class of highest pignistic probability.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in the form that `fit` took.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _masses(self, X: Any) -> MassBatch:
        raise NotImplementedError

    def _learn_classes(self, labels: NDArray[Any]) -> NDArray[np.intp]:
        """Set `classes_` and `frame_`, and return each item's index among them."""
        check_classification_targets(labels)
        self.classes_, true = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A classifier needs more than one class; the labels have 1 class.")
        self.frame_ = Frame(self.classes_.tolist())
        return true


class EvidentialKNN(MassClassifier):
    """Denœux's evidential k nearest neighbours (1995), with a learned γ for each class.

    A neighbour at the distance d gives its class the mass α exp(−γ d²), and Dempster's rule
    combines them. ``gamma_`` makes the training items likeliest when each is left out. Scale the
    features first if their units differ.

    Parameters
    ----------
    n_neighbors : int
        The number of neighbours, or all the training items if they are fewer.
    alpha : float
        The mass that an equal item gives, above 0 and below 1.

    Examples
    --------
    >>> fitted = EvidentialKNN(2).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> fitted.predict_mass([[0.5], [100]]).ignorance.round(1).tolist()
    [0.0, 1.0]
    """

    def __init__(self, n_neighbors: int = 5, *, alpha: float = 0.95) -> None:
        self.n_neighbors, self.alpha = n_neighbors, alpha

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Return this classifier, with the items stored and ``gamma_`` learned.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items.
        y : array_like, shape (items,)
            Their classes.
        """
        check_scalar(self.n_neighbors, "n_neighbors", (int, np.integer), min_val=1)
        check_scalar(self.alpha, "alpha", float, min_val=0, max_val=1, include_boundaries="neither")
        items, labels = validate_data(self, X, y, dtype=np.float64)
        self._true = true = self._learn_classes(labels)
        self._index = NearestNeighbors(n_neighbors=min(self.n_neighbors, len(true))).fit(items)
        distances, near = self._index.kneighbors(n_neighbors=min(self.n_neighbors, len(true) - 1))
        spread, own, classes = _variances(items, true), true[near], len(self.classes_)

        def loss(sharpness: Floats) -> tuple[float, Floats]:
            gamma = (np.exp(sharpness) / spread)[own]
            supports = self.alpha * support(distances**2, gamma)
            value, by_log, _ = _loss(supports, own[..., None] == np.arange(classes), true)
            slopes = by_log * gamma * distances**2
            return value, -np.bincount(own.ravel(), slopes.ravel(), classes)

        best = minimize(loss, np.zeros(classes), jac=True, bounds=[SHARPNESS] * classes)
        self.gamma_ = np.exp(best.x) / spread
        return self

    def _masses(self, X: Any) -> MassBatch:
        distances, near = self._index.kneighbors(validate_data(self, X, reset=False))
        supports = self.alpha * support(distances**2, self.gamma_[own := self._true[near]])
        # With one class for each neighbour, `weights_of` is a sum that can skip the other classes.
        shape = len(near), len(self.classes_)
        cells = own + shape[1] * np.arange(len(near))[:, None]
        weights = np.bincount(cells.ravel(), -np.log1p(-supports).ravel(), shape[0] * shape[1])
        return masses_of(self.frame_, weights.reshape(shape))


class PrototypeClassifier(MassClassifier):
    """Denœux's evidential neural network (2000), which sums up the classes by a few prototypes.

    A prototype at the distance d shares the mass α exp(−γ d²) among the classes, and Dempster's
    rule combines them. ``prototypes_``, ``alpha_``, ``gamma_`` and ``memberships_`` start from
    k-means, and move to make the training items likeliest. Scale features whose units differ.

    Parameters
    ----------
    n_prototypes : int
        How many start in each class, or all its distinct items if they are fewer.
    max_iter : int
        The most steps of the optimisation.
    random_state : int or None
        The seed of k-means.

    Examples
    --------
    >>> fitted = PrototypeClassifier(1).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> fitted.predict_mass([[0.5], [100]]).ignorance.round(1).tolist()
    [0.0, 1.0]
    """

    def __init__(
        self, n_prototypes: int = 4, *, max_iter: int = 100, random_state: int | None = 0
    ) -> None:
        self.n_prototypes, self.max_iter, self.random_state = n_prototypes, max_iter, random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Return this classifier, with all its parameters learned.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items.
        y : array_like, shape (items,)
            Their classes.
        """
        check_scalar(self.n_prototypes, "n_prototypes", (int, np.integer), min_val=1)
        check_scalar(self.max_iter, "max_iter", (int, np.integer), min_val=1)
        items, labels = validate_data(self, X, y, dtype=np.float64)
        true, classes = self._learn_classes(labels), len(self.classes_)
        self._centre, unit = items.mean(axis=0), np.sqrt(_variances(items, true).mean())
        items = (items - self._centre) / unit
        centres = [self._clusters(items[true == c]) for c in range(classes)]
        own = np.repeat(np.arange(classes), [*map(len, centres)])
        spread, first = _variances(items, true)[own], np.vstack(centres)
        # A row for each prototype: log γ, the logit of α, those of its memberships, and its place.
        start = np.hstack([np.tile([0, 1], (len(own), 1)), 3 * np.eye(classes)[own], first])

        def parameters(flat: Floats) -> tuple[Floats, Floats, Floats, Floats]:
            rows = flat.reshape(start.shape)
            shares, places = np.hsplit(rows[:, 2:], [classes])
            return np.exp(rows[:, 0]) / spread, expit(rows[:, 1]), softmax(shares, axis=1), places

        def loss(flat: Floats) -> tuple[float, Floats]:
            (gamma, alpha, shares, places), total = parameters(flat), 0.0
            slopes = np.zeros(start.shape)
            for block in gen_batches(len(items), BLOCK):
                squared = squared_distances(items[block], places)
                value, by_log, by_share = _loss(
                    alpha * support(squared, gamma), shares, true[block]
                )
                pull, by_share = by_log.sum(axis=0), by_share.sum(axis=0)
                total += value
                slopes += np.column_stack(
                    [
                        -gamma * (by_log * squared).sum(axis=0),
                        (1 - alpha) * pull,
                        shares * (by_share - np.vecdot(by_share, shares)[:, None]),
                        2 * gamma[:, None] * (by_log.T @ items[block] - pull[:, None] * places),
                    ]
                )
            # Or a prototype would run far from its data, to sharpen a border.
            slopes[:, 2 + classes :] += 2 * (moved := places - first)
            return total + (moved**2).sum(), slopes.ravel()

        bounds = [SHARPNESS, (-8, 5), *[(None, None)] * (start.shape[1] - 2)] * len(start)
        options = {"maxiter": self.max_iter}
        best = minimize(loss, start.ravel(), jac=True, bounds=bounds, options=options)
        gamma, self.alpha_, self.memberships_, places = parameters(best.x)
        self.gamma_, self.prototypes_ = gamma / unit**2, places * unit + self._centre
        self.n_iter_ = max(best.nit, 1)
        return self

    def _clusters(self, items: Floats) -> Floats:
        count = min(self.n_prototypes, len(np.unique(items, axis=0)))
        return KMeans(count, random_state=self.random_state).fit(items).cluster_centers_

    def _masses(self, X: Any) -> MassBatch:
        items, weights = validate_data(self, X, reset=False) - self._centre, []
        for block in gen_batches(len(items), BLOCK):
            squared = squared_distances(items[block], self.prototypes_ - self._centre)
            supports = self.alpha_ * support(squared, self.gamma_)
            weights.append(weights_of(supports, self.memberships_))
        return masses_of(self.frame_, np.vstack(weights))


def _variances(items: Floats, true: NDArray[np.intp]) -> Floats:
    """The mean squared distance between two items of each class, or else between any two."""
    own = np.array([items[true == c].var(axis=0).sum() for c in range(true.max() + 1)])
    every = items.var(axis=0).sum() or 1
    return 2 * np.where(own > 1e-12 * every, own, every)


def _loss(supports: Floats, memberships: Floats, true: Any) -> tuple[float, Floats, Floats]:
    """−log of the true classes' share of the contour, with its slopes.

    The first two arguments are those of `weights_of`. The slopes are by the log of each support,
    and by each item's memberships.
    """
    logs, odds = log_softmax(weights_of(supports, memberships), axis=1), supports / (1 - supports)
    excess = np.exp(logs) - (true[:, None] == np.arange(logs.shape[1]))
    by_share = excess[:, None] * odds[..., None] / (1 + odds[..., None] * memberships)
    by_log = (by_share * memberships).sum(axis=2) * (1 + odds)
    return -logs[np.arange(len(true)), true].sum(), by_log, by_share
