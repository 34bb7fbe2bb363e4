"""Any scikit-learn classifier as a source of evidence, and the fusion of several."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse import csr_array, issparse
from scipy.special import expit, logit
from sklearn.base import MetaEstimatorMixin, clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler
from sklearn.utils import Tags, _safe_indexing, column_or_1d, get_tags, indexable
from sklearn.utils.validation import assert_all_finite

from evgram.belief.batch import MassBatch
from evgram.belief.calibration import calibrate
from evgram.belief.checks import Floats
from evgram.belief.estimators import MassClassifier
from evgram.belief.prototypes import Reach
from evgram.belief.rules import combine

CLIP = 1e-12  # probabilities nearer than this to 0 or 1 are not told apart
KEPT = 2048  # about so many training items are kept, to tell how far a new one is from them


class _Wrapper(MetaEstimatorMixin, MassClassifier):
    """A classifier that leaves its items to other estimators."""

    @property
    def _first(self) -> Any:
        raise NotImplementedError

    @property
    def n_features_in_(self) -> int:
        """The number of features that `fit` saw."""
        return self._first.n_features_in_

    @property
    def feature_names_in_(self) -> NDArray[Any]:
        """The names of the features that `fit` saw, if they had any."""
        return self._first.feature_names_in_


class EvidentialClassifier(_Wrapper):
    """A scikit-learn classifier whose scores become masses on single classes and on the frame.

    Each class is calibrated against the others on out-of-fold scores, which gives a probability
    and a lower belief. A class's mass is that belief over the sum of the probabilities. The rest
    is ignorance, which is high where few examples stand behind a score. It also rises to 1 as an
    item's standardised features leave those of the training items. In a pipeline, those are the
    features that reach the last step.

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
        self.estimator_ = clone(self._base).fit(X, labels)
        if (counts := np.bincount(true := self._learn_classes(labels))).max() < 2:
            raise ValueError("Calibration needs more than 1 sample of some class.")
        features = _features(self.estimator_, X)
        self._known = None if features is None else _Known(features, true)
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

    def _masses(self, X: Any) -> MassBatch:
        scores = self._scores(self.estimator_, X).T
        tables = list(zip(scores, self.calibrations_, strict=True))
        belief, probability = (expit([np.interp(s, t[0], t[i]) for s, t in tables]) for i in (1, 2))
        masses = belief / probability.sum(axis=0)
        if self._known:
            masses *= 1 - self._known.unknown(_features(self.estimator_, X))
        rest = np.maximum(1 - masses.sum(axis=0), 0)
        return MassBatch(self.frame_, [*self.frame_, self.frame_], np.vstack([masses, rest]).T)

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
    def _first(self) -> Any:
        return self.estimator_

    def __sklearn_tags__(self) -> Tags:
        tags, base = super().__sklearn_tags__(), get_tags(self._base)
        tags.input_tags = base.input_tags
        tags.classifier_tags.poor_score = getattr(base.classifier_tags, "poor_score", False)
        return tags


class FusionClassifier(_Wrapper):
    """Several classifiers as sources of evidence, combined by a rule.

    One that is far from its training data is ignorant, and so leaves the decision to the others.

    Parameters
    ----------
    estimators : list of (str, classifier)
        Each with a name, as in scikit-learn's ``VotingClassifier``. One with no ``predict_mass``
        goes into an `EvidentialClassifier`. A pipeline can give each its own columns.
    rule : str or callable
        As in `combine`. Dempster's rule suits classifiers that read different features, and
        ``"cautious"`` or ``"average"`` those that read the same ones.
    cv : int, splitter or iterable
        As in `EvidentialClassifier`.

    Examples
    --------
    >>> import evgram as eg
    >>> both = FusionClassifier([("near", eg.EvidentialKNN(2)), ("line", LogisticRegression())])
    >>> both.fit([[0], [1], [8], [9]], ["a", "a", "b", "b"]).predict([[2]]).tolist()
    ['a']
    """

    def __init__(
        self,
        estimators: Sequence[tuple[str, Any]],
        *,
        rule: str | Callable = "dempster",
        cv: Any = 5,
    ) -> None:
        self.estimators, self.rule, self.cv = estimators, rule, cv

    def fit(self, X: Any, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Return this classifier, with each fitted estimator by its name in ``estimators_``.

        Parameters
        ----------
        X, y, groups : array_like
            As in `EvidentialClassifier.fit`.
        """
        if not self._named or len(self._named) < len(self.estimators):
            raise ValueError("Give one or more pairs (name, classifier), with no name twice.")
        self.estimators_ = {
            name: clone(one).fit(X, y)
            if hasattr(_last_step(one), "predict_mass")
            else EvidentialClassifier(one, cv=self.cv).fit(X, y, groups)
            for name, one in self._named.items()
        }
        self._learn_classes(column_or_1d(y))
        return self

    def _masses(self, X: Any) -> MassBatch:
        each = (_last_step(x).predict_mass(_prepared(x, X)) for x in self.estimators_.values())
        return combine(*each, rule=self.rule)

    @property
    def _named(self) -> dict[str, Any]:
        try:
            return dict(self.estimators)
        except TypeError, ValueError:  # scikit-learn wants a bad parameter refused by `fit` alone
            return {}

    @property
    def _first(self) -> Any:
        return next(iter(self.estimators_.values()))

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters.

        Parameters
        ----------
        deep : bool
            Whether to add each estimator by its name, and its own as in ``near__n_neighbors``.
        """
        named = self._named if deep else {}
        inner = {f"{n}__{k}": x for n, one in named.items() for k, x in one.get_params().items()}
        return super().get_params(deep) | named | inner

    def set_params(self, **params: Any) -> Self:
        """Return this classifier, with other parameters.

        Parameters
        ----------
        **params : dict
            Any of those of `get_params`.
        """
        self.estimators = params.pop("estimators", self.estimators)
        if params.keys() & self._named:
            self.estimators = [(name, params.pop(name, one)) for name, one in self.estimators]
        return super().set_params(**params)


class _Known:
    """Some of each class's training items, and how far from them the others lie."""

    def __init__(self, features: Any, true: NDArray[np.intp]) -> None:
        # Sparse features are mostly counts, whose rare columns would swamp the rest once scaled.
        dense = not issparse(features)
        self.scaler = StandardScaler(with_mean=dense, with_std=dense).fit(features)
        order, each = np.random.default_rng(0).permutation(len(true)), KEPT // (true.max() + 1) + 2
        kept = np.concatenate([order[true[order] == c][:each] for c in range(true.max() + 1)])
        self.index = NearestNeighbors(n_neighbors=1).fit(self._scaled(features[kept]))
        usual, rare = np.quantile(self.index.kneighbors()[0] ** 2, [0.5, 0.99])
        rare = max(rare, 0.5 * dense, 1e-12)  # a gap of under a standard deviation is not far
        self.reach = Reach.between(rare, rare * np.clip(rare / (usual + 1e-12), 1.5, 4), 0.02)

    def _scaled(self, features: Any) -> Any:
        if issparse(scaled := self.scaler.transform(features)):
            scaled.data = np.nan_to_num(scaled.data)
            return scaled
        return np.nan_to_num(scaled)  # a missing value is a usual one

    def unknown(self, features: Any) -> Floats:
        return self.reach.unknown(self.index.kneighbors(self._scaled(features))[0][:, 0] ** 2)


def _last_step(estimator: Any) -> Any:
    return _last_step(estimator[-1]) if hasattr(estimator, "steps") else estimator


def _prepared(fitted: Any, items: Any) -> Any:
    """The items as they reach the `_last_step`."""
    if not hasattr(fitted, "steps"):
        return items
    return _prepared(fitted[-1], fitted[:-1].transform(items) if fitted.steps[1:] else items)


def _features(fitted: Any, items: Any) -> Any:
    """The numbers that an estimator reads, as (items, features). None if it reads anything else."""
    if issparse(items := _prepared(getattr(fitted, "best_estimator_", fitted), items)):
        return csr_array(items, dtype=float)
    try:
        return numbers if (numbers := np.asarray(items, float)).ndim == 2 else None
    except ValueError, TypeError:
        return None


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
