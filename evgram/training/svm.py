"""Linear one-against-all SVMs, fitted together."""

import numpy as np
from scipy.optimize import minimize

from evgram.belief import Floats
from evgram.scene import Ints

PENALTY = 1e-4


def fit_svms(features: Floats, y: Ints, weight: Floats, classes: int) -> Floats:
    """Minimise the weighted mean squared hinge loss plus PENALTY × ‖w‖², for each class.

    Returns (features + 1, classes), the intercepts last. This is the problem of scikit-learn's
    LinearSVC. Solving all classes at once, on whitened features, takes a ninth of its time.
    """
    centre = features.mean(axis=0, dtype=np.float32)
    x = np.column_stack([features - centre, np.ones(len(y), np.float32)])
    signs = np.where(y[:, None] == np.arange(classes), 1, -1).astype(np.float32)
    share = (weight / weight.sum()).astype(np.float32)[:, None]
    curvature = x.T @ (x * share) + PENALTY * np.eye(x.shape[1])
    whiten = np.linalg.inv(np.linalg.cholesky(curvature)).T

    def loss(flat: Floats) -> tuple[float, Floats]:
        w = whiten @ flat.reshape(-1, classes)
        slack = np.maximum(1 - signs * (x @ w.astype(np.float32)), 0)
        gradient = 2 * (PENALTY * w - x.T @ (share * slack * signs))
        value = (share * slack**2).sum(dtype=float) + PENALTY * (w**2).sum()
        return value, (whiten.T @ gradient).ravel()

    start = np.zeros(x.shape[1] * classes)
    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 60, "ftol": 1e-6})
    w = whiten @ best.x.reshape(-1, classes)
    w[-1] -= centre @ w[:-1]
    return w
