import numpy as np
import pytest
from scipy.optimize import approx_fprime, minimize
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OutputCodeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from evgram import (
    EvidentialClassifier,
    EvidentialKNN,
    FusionClassifier,
    Mass,
    MassBatch,
    PrototypeClassifier,
    combine,
)

X, Y = make_blobs(2000, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
NAMES = np.array(["car", "road", "sky"])[Y]
OWN = (
    EvidentialKNN(),
    PrototypeClassifier(),
    FusionClassifier([("a", EvidentialKNN()), ("b", PrototypeClassifier(1))]),
)


@pytest.mark.parametrize("model", [EvidentialClassifier(RidgeClassifier(), cv=2), *OWN], ids=repr)
def test_scikit_learns_checks(model):
    results = check_estimator(model, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianNB(),
        DecisionTreeClassifier(max_depth=4, random_state=0),
        SVC(),
        SVC(decision_function_shape="ovo"),
        OutputCodeClassifier(RidgeClassifier(), code_size=4, random_state=0),
        FrozenEstimator(LogisticRegression().fit(X[:200], NAMES[:200])),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_any_estimator_gives_calibrated_masses(estimator):
    model = EvidentialClassifier(estimator).fit(X[200:800], NAMES[200:800])
    masses, right = model.predict_mass(X[800:]), model.predict(X[800:]) == NAMES[800:]
    assert isinstance(masses, MassBatch)
    assert (masses.decide() == model.predict(X[800:])).all()
    assert right.mean() > model.estimator_.score(X[800:], NAMES[800:]) - 0.02
    assert masses.pignistic().max(axis=1).mean() == pytest.approx(right.mean(), abs=0.05)
    assert masses.ignorance[~right].mean() >= masses.ignorance[right].mean() - 0.01


def test_ignorance_falls_as_examples_come():
    fits = (EvidentialClassifier().fit(X[:n], Y[:n]) for n in (24, 200, 1500))
    few, some, many = (model.predict_mass(X[1500:]).ignorance.mean() for model in fits)
    assert few > 2 * some > 4 * many > 0


def test_an_estimator_that_knows_nothing_gives_the_frequencies():
    model = EvidentialClassifier(DummyClassifier()).fit(X, np.minimum(Y, 1))
    assert model.predict_proba(X[:1])[0] == pytest.approx([1 / 3, 2 / 3], abs=0.02)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_texts_and_a_class_with_one_example():
    texts = ["red car", "blue car", "wet road", "dry road"] * 5 + ["blue sky"]
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    model = EvidentialClassifier(pipeline).fit(texts, [text.split()[1] for text in texts])
    masses = model.predict_mass(["old car", "old road"])
    assert masses.decide().tolist() == ["car", "road"]
    assert not masses.bel("sky").round(9).any()
    assert (masses.pl("sky") > 0.04).all()


@pytest.mark.parametrize("model", [EvidentialClassifier(), *OWN], ids=repr)
def test_ignorance_grows_far_from_the_data(model):
    model.fit(X[:800], Y[:800])
    assert model.predict_mass(X[800:]).ignorance.mean() < 0.15
    assert model.predict_mass([[40, 40], [-30, 2]]).ignorance.min() > 0.99
    assert model.score(X[800:], Y[800:]) > 0.85  # the best possible is 0.9


def test_a_pipeline_is_far_by_the_features_that_reach_its_last_step():
    first = make_pipeline(FunctionTransformer(lambda x: x[:, :1]), GaussianNB())
    model = EvidentialClassifier(first).fit(X[:800], Y[:800] == 1)
    ignorance = model.predict_mass(np.array([[0, 1000], [1000, 0]])).ignorance
    assert ignorance[0] < 0.1 < 0.99 < ignorance[1]


def test_the_neighbours_are_simple_masses_under_dempsters_rule():
    model = EvidentialKNN(12, alpha=0.9).fit(X[:60], NAMES[:60])
    frame, point = model.frame_, np.array([1.4, 1.2])
    squared = ((X[:60] - point) ** 2).sum(axis=1)
    supports = {i: 0.9 * np.exp(-model.gamma_[Y[i]] * squared[i]) for i in np.argsort(squared)[:12]}
    wanted = combine(*(Mass(frame, {NAMES[i]: s, frame: 1 - s}) for i, s in supports.items()))
    assert len({*Y[[*supports]]}) > 1
    assert model.predict_mass([point])[0].distance(wanted) < 1e-7


def test_the_prototypes_are_masses_under_dempsters_rule():
    model = PrototypeClassifier(2).fit(X[:300] + 50, NAMES[:300])
    frame, point = model.frame_, np.array([51.4, 51.2])
    supports = model.alpha_ * np.exp(-model.gamma_ * ((model.prototypes_ - point) ** 2).sum(axis=1))
    each = zip(supports, model.memberships_, strict=True)
    masses = (Mass(frame, dict(zip(frame, s * u, strict=True)) | {frame: 1 - s}) for s, u in each)
    assert model.predict_mass([point])[0].distance(combine(*masses)) < 1e-7


@pytest.mark.parametrize("model", OWN[:2], ids=repr)
def test_learning_follows_the_true_gradient_and_lowers_the_loss(model, monkeypatch):
    def checked(loss, start, **options):
        best, point = minimize(loss, start, **options), start + 0.1
        slope = approx_fprime(point, lambda x: loss(x)[0], 1e-6)
        assert loss(point)[1] == pytest.approx(slope, rel=1e-3, abs=1e-3)
        ratios.append(best.fun / loss(start)[0])
        return best

    ratios = []
    monkeypatch.setattr("evgram.belief.estimators.minimize", checked)
    model.fit(X[:200], Y[:200])
    assert ratios[0] < 0.95


def test_fusion_beats_each_sensor_and_outlasts_a_broken_one():
    def column(n):
        return FunctionTransformer(lambda x: x[:, [n]])

    sensors = [
        ("x", make_pipeline(column(0), GaussianNB())),
        ("y", make_pipeline(column(1), PrototypeClassifier(1))),
    ]
    model = FusionClassifier(sensors).fit(X[:800], Y[:800])
    alone = [one.score(X[800:], Y[800:]) for one in model.estimators_.values()]
    assert model.score(X[800:], Y[800:]) > max(alone) + 0.15
    broken = X[800:] + np.array([500, 0])
    assert model.score(broken, Y[800:]) == pytest.approx(alone[1], abs=0.01)


def test_the_parameters_of_fused_classifiers_can_be_searched():
    model = FusionClassifier([("near", EvidentialKNN()), ("line", GaussianNB())], cv=2)
    grid = {"near__n_neighbors": [1, 9], "line": [EvidentialKNN(3)], "rule": ["average"]}
    best = GridSearchCV(model, grid, cv=2).fit(X[:400], Y[:400]).best_estimator_
    assert best.estimators_["near"].n_neighbors == 9
    assert best.estimators_["line"].n_neighbors == 3
