"""Estimators that see the same examples as the model. Each maps [k, dims], [k] and one query to a number."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax

Estimator = Callable[[np.ndarray, np.ndarray, np.ndarray], float | np.ndarray]

NEIGHBOURS = 3
LASSO_ALPHA = 0.01

# The slow ones run where they are the natural rival.
FOR_CLASS = {"sparse_linear": ("lasso",), "tree": ("tree", "boosted_trees"), "net": ("net",)}


def least_squares(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> float:
    """The solution of least norm, where the examples leave several."""
    return query @ np.linalg.lstsq(xs, ys)[0]


def averaging(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> float:
    return query @ (ys @ xs) / max(len(ys), 1)


def nearest_neighbours(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> float:
    nearest = np.linalg.norm(xs - query, axis=1).argsort()[:NEIGHBOURS]
    return ys[nearest].sum() / max(len(nearest), 1)


def ridge(noise: float) -> Estimator:
    """The posterior mean if weights are standard normal."""
    return lambda xs, ys, query: query @ np.linalg.solve(xs.T @ xs + noise * np.eye(len(query)), ys @ xs)


def dmmse(pool: np.ndarray, noise: float) -> Estimator:
    """The posterior mean if weights come from the pool."""
    return lambda xs, ys, query: softmax(-((pool @ xs.T - ys) ** 2).sum(axis=1) / (2 * noise)) @ pool @ query


def greedy(pool: np.ndarray) -> Estimator:
    """The one weight vector of the pool that fits the examples best; of several, their mean."""

    def predict(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> float:
        errors = ((pool @ xs.T - ys) ** 2).sum(axis=1)
        return pool[errors == errors.min()].mean(axis=0) @ query

    return predict


def fitted(name: str) -> Estimator:
    """One of scikit-learn's, fitted anew for every query."""
    from sklearn import ensemble, exceptions, linear_model, neural_network, tree

    regressor: Any = {
        "lasso": linear_model.Lasso(LASSO_ALPHA, fit_intercept=False),
        "tree": tree.DecisionTreeRegressor(max_depth=4, random_state=0),
        "boosted_trees": ensemble.GradientBoostingRegressor(
            n_estimators=30, learning_rate=0.2, random_state=0
        ),
        "net": neural_network.MLPRegressor(learning_rate_init=0.01, max_iter=100, random_state=0),
    }[name]

    def predict(xs: np.ndarray, ys: np.ndarray, query: np.ndarray) -> float:
        if len(ys) < (1 if name == "lasso" else 2):  # boosting refuses a single example
            return ys.sum()
        with warnings.catch_warnings(action="ignore", category=exceptions.ConvergenceWarning):
            return regressor.fit(xs, ys).predict(query[None])[0]

    return predict
