"""How good a classifier is. `log_p` is (rows, classes) log-probabilities, `y` the class numbers."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .console import print_table

Array = NDArray[Any]


class Scores(NamedTuple):
    accuracy: float
    log_loss: float
    auc: float


def score(log_p: Array, y: Array) -> Scores:
    accuracy = np.mean(log_p.argmax(axis=1) == y)
    # With more than two classes, AUC is the mean over classes of "this one against the rest".
    areas = [np.trapezoid(hits, alarms) for alarms, hits in roc_curves(log_p, y).values()]
    auc = np.mean(areas) if areas else np.nan
    return Scores(float(accuracy), float(row_losses(log_p, y).mean()), float(auc))


def row_losses(log_p: Array, y: Array) -> Array:
    """Each row's cross-entropy: −log of the probability given to its true class."""
    return -log_p[np.arange(len(y)), y]


def improves(before: Array, after: Array, standard_errors: float) -> bool:
    """Whether the same rows' losses fell, on average, by more than so many standard errors."""
    gains = before - after
    return bool(gains.mean() > standard_errors * gains.std() / np.sqrt(len(gains)))


def roc_curves(log_p: Array, y: Array) -> dict[int, tuple[Array, Array]]:
    """Each class's false and true positive rates, as the threshold on its probability falls."""
    curves = {}
    for k in [1] if log_p.shape[1] == 2 else range(log_p.shape[1]):
        order = np.argsort(-log_p[:, k])
        ranked, positive = log_p[order, k], y[order] == k
        if positive.any() and not positive.all():
            last_of_tie = np.append(ranked[1:] != ranked[:-1], True)  # ties cross it together
            alarms = np.append(0, np.cumsum(~positive)[last_of_tie])
            hits = np.append(0, np.cumsum(positive)[last_of_tie])
            curves[k] = alarms / alarms[-1], hits / hits[-1]
    return curves


def confusion_matrix(log_p: Array, y: Array) -> Array:
    """Count the rows by true class (down) and predicted class (across)."""
    classes = log_p.shape[1]
    pairs = y * classes + log_p.argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def log_prior(y: Array, classes: int) -> Array:
    """The baseline's answer for every row: the log of each class's share of `y`."""
    counts = np.maximum(np.bincount(y, minlength=classes), 0.5)  # no class is ruled out
    return np.asarray(np.log(counts / counts.sum()))


def print_scores(title: str, scores: dict[str, Scores]) -> None:
    rows = [[name, *(f"{value:.3f}" for value in values)] for name, values in scores.items()]
    print_table([title, "accuracy", "log-loss", "AUC"], rows)
