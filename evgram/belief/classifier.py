"""Any scikit-learn classifier as a source of evidence."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, _safe_indexing, column_or_1d, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from evgram.belief.batch import MassBatch
from evgram.belief.calibration import calibrate
from evgram.belief.checks import Floats
from evgram.belief.frame import Frame

CLIP = 1e-12  # probabilities nearer than this to 0 or 1 are not told apart


class EvidentialClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A scikit-learn classifier whose scores become masses on single classes and on the frame.

    Each class is calibrated against the others on out-of-fold scores, which gives a probability
    and a lower belief. A class's mass is that belief over the sum of the probabilities. The rest
    is ignorance. It reflects how few examples stand behind a score, and does not detect items that
    are unlike the training data.

    Parameters
    ----------
    estimator : classifier or pipeline, optional
        By default, a logistic regression. Its scores come from ``predict_proba``, or else
        ``decision_function``, or else ``predict``. Wrap a fitted one in ``FrozenEstimator``.
    cv : int, splitter or iterable
        The folds, as in ``cross_val_score``.

    Examples
    --------
    >>> fitted = EvidentialClassifier(cv=2).fit([[0], [1], [8], [9]], ["a", "a", "b", "b"])
    >>> fitted.predict_mass([[0]])
    MassBatch(1 items on {a}, {b}, Ω)
    """

    def __init__(self, estimator: Any = None, *, cv: Any = 5) -> None:
        self.estimator, self.cv = estimator, cv

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Return this classifier, fitted on all the items and calibrated on out-of-fold scores.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in any form that the estimator takes.
        y, groups : array_like, shape (items,)
            Their classes, and optionally their groups for `cv`.
        """
        labels = column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        self.estimator_ = clone(self._base).fit(X, labels)
        self.classes_, true, counts = np.unique(labels, return_inverse=True, return_counts=True)
        if len(counts) < 2 or counts.max() < 2:
            raise ValueError(
                "Calibration needs more than one class, and more than 1 sample of some class."
            )
        self.frame_ = Frame(self.classes_.tolist())
        folds = min(self.cv, counts.max()) if isinstance(self.cv, int) else self.cv
        (items,), scores, truths = indexable(X), [], []
        for train, test in check_cv(folds, labels, classifier=True).split(items, labels, groups):
            if np.ptp(true[train]):
                fitted = clone(self._base).fit(_safe_indexing(items, train), labels[train])
                scores.append(self._scores(fitted, _safe_indexing(items, test)))
                truths.append(true[test])
        if not scores:
            raise ValueError("No training fold has more than one class. Choose another cv.")
        held_out, true = np.vstack(scores), np.concatenate(truths)
        self.calibrations_ = [_tabulate(held_out[:, c], true == c) for c in range(len(counts))]
        return self

    def predict_mass(self, X: Any) -> MassBatch:
        """Return the evidence about each item, on ``frame_``, whose labels are ``classes_``.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in any form that the estimator takes.
        """
        check_is_fitted(self)
        scores = self._scores(self.estimator_, X).T
        tables = list(zip(scores, self.calibrations_, strict=True))
        belief, probability = (expit([np.interp(s, t[0], t[i]) for s, t in tables]) for i in (1, 2))
        masses = belief / probability.sum(axis=0)
        rest = np.maximum(1 - masses.sum(axis=0), 0)
        return MassBatch(self.frame_, [*self.frame_, self.frame_], np.vstack([masses, rest]).T)

    def predict_proba(self, X: Any) -> Floats:
        """Return the pignistic probability of each class, as an array (items, classes).

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in any form that the estimator takes.
        """
        return self.predict_mass(X).pignistic()

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each item's most plausible class, which is also first in belief and BetP.

        Parameters
        ----------
        X : array_like, shape (items, features)
            The items, in any form that the estimator takes.
        """
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def _scores(self, fitted: Any, items: Any) -> Floats:
        """Scores (items, classes) that rise with the support for a class. An unseen one has NaN."""
        seen = getattr(fitted, "classes_", self.classes_)
        if hasattr(fitted, "predict_proba"):
            found = logit(np.asarray(fitted.predict_proba(items), float).clip(CLIP, 1 - CLIP))
            found = np.arcsinh(found)  # or the zeros and ones of trees would swamp the fit
        elif hasattr(fitted, "decision_function") and not _is_one_against_one(fitted):
            found = fitted.decision_function(items)
            found = np.column_stack([-found, found]) if found.ndim == 1 else found
            second, first = np.sort(found, axis=1)[:, -2:].T[..., None]
            found = found - np.where(found == first, second, first)  # the lead over the best other
        else:
            found = 1.0 * (np.asarray(fitted.predict(items))[:, None] == seen)
        if not np.isfinite(found).all():
            raise ValueError("The estimator gave scores that are NaN or infinite.")
        scores = np.full((len(found), len(self.classes_)), np.nan)
        scores[:, [self.frame_.index(label) for label in np.asarray(seen).tolist()]] = found
        return scores

    @property
    def _base(self) -> Any:
        return LogisticRegression(max_iter=1000) if self.estimator is None else self.estimator

    @property
    def n_features_in_(self) -> int:
        """The number of features that `fit` saw."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the features that `fit` saw, if they had any."""
        return self.estimator_.feature_names_in_

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), get_tags(self._base)
        tags.input_tags = base.input_tags
        tags.classifier_tags.poor_score = getattr(base.classifier_tags, "poor_score", False)
        return tags


def _is_one_against_one(estimator: Any) -> bool:
    """Whether its decision function has a column for each pair of classes."""
    return any(
        name.endswith("decision_function_shape") and value == "ovo"
        for name, value in estimator.get_params().items()
    )


def _tabulate(scores: Floats, is_class: NDArray[np.bool_]) -> Floats:
    """Some scores, and the logits of the class's belief and probability at each: (3, knots)."""
    scores, is_class = scores[known := ~np.isnan(scores)], is_class[known]
    if is_class.all() or not is_class.any():  # with one kind of example, the scores tell nothing
        return np.array([[0], [-700], logit([(is_class.sum() + 1) / (len(is_class) + 2)])])
    levels = expit(np.linspace(-5, 5, 13))
    sides = scores[is_class], scores[~is_class]
    knots = np.unique([np.quantile(side, [0, *levels, 1], method="nearest") for side in sides])
    yes, no = (
        np.bincount(np.searchsorted((knots[1:] + knots[:-1]) / 2, side), minlength=len(knots))
        for side in sides
    )
    scaled = (knots - knots.mean()) / (knots.std() or 1)
    belief, _, probability = calibrate(scaled, 1.0 * yes, 1.0 * no, scaled)
    return np.vstack([knots, logit(np.clip([belief, probability], 1e-300, 1 - 1e-15))])
