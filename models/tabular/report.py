"""What `fit` prints, draws and saves."""

import os
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..console import listing, shorten
from ..metrics import Array, confusion_matrix, improves, print_scores, roc_curves, row_losses
from ..plots import COLOURS, figure
from .features import Categorical, Numeric
from .fitting import Fit


def print_report(result: Fit) -> None:
    model = result.classifier
    counts = zip(model.classes, result.class_counts, strict=True)
    classes = listing([f"{shorten(label)} ({rows:,})" for label, rows in counts])
    print(f"Predicting {shorten(model.target)} from {result.class_counts.sum():,} rows: {classes}")
    for kind in Numeric, Categorical:
        if names := [feature.name for feature in model.features if isinstance(feature, kind)]:
            print(f"{kind.__name__}: {listing(names, 30)}")
    for note in result.notes:
        print(note)
    print(f"L2 penalty, chosen within the training rows: {result.penalty:g}")

    if model.network.hidden is not None:
        name = f"{len(model.network.hidden.weight.T)} hidden units"
    else:
        name = "logistic regression" if len(model.classes) == 2 else "softmax regression"
    folds, rows = len(result.trials), len(result.trials[0].y)
    title = f"mean of {folds} folds" if folds > 1 else f"{rows:,} held-out rows"
    print_scores(title, {"class prior": result.baseline, name: result.scores})
    print(verdict(result))


def verdict(result: Fit) -> str:
    """Compare the model with the baseline row by row, allowing for the luck of the split."""
    baseline = np.concatenate([row_losses(t.baseline_log_p, t.y) for t in result.trials])
    model = np.concatenate([row_losses(t.log_p, t.y) for t in result.trials])
    if not improves(baseline, model, standard_errors=0):
        return "The model does not beat the class-prior baseline on log-loss."
    if improves(baseline, model, standard_errors=2):
        return "The model beats the class-prior baseline on log-loss."
    advice = " --folds 10 would test it on every row." if len(result.trials) == 1 else ""
    return f"The model does not beat the class-prior baseline by more than chance might.{advice}"


def save_run(result: Fit, out: Path) -> list[Path]:
    """Save the model and its figures. Give the new names of the files that were in their way.

    An earlier run's files all get the same number, as in model.1.npz and roc.1.png.
    """
    with TemporaryDirectory(dir=out) as folder:  # nothing is moved until all is written
        save_figures(result, Path(folder))
        result.classifier.save(Path(folder, "model.npz"))
        paths = [out / draft.name for draft in sorted(Path(folder).iterdir())]
        for number in count(1):
            spare = {path: path.with_stem(f"{path.stem}.{number}") for path in paths}
            if not any(map(os.path.lexists, spare.values())):
                break
        kept = [path.rename(spare[path]) for path in paths if os.path.lexists(path)]
        for path in paths:
            Path(folder, path.name).rename(path)
    return kept


def save_figures(result: Fit, out: Path) -> None:
    log_p = np.concatenate([trial.log_p for trial in result.trials])
    y = np.concatenate([trial.y for trial in result.trials])
    target = shorten(result.classifier.target)
    classes = [shorten(label, 20) for label in result.classifier.classes]
    plot_learning_curves(result, out / "learning_curves.png")
    plot_confusion(confusion_matrix(log_p, y), target, classes, out / "confusion_matrix.png")
    plot_roc(roc_curves(log_p, y), target, classes, out / "roc.png")


def plot_learning_curves(result: Fit, path: Path) -> None:
    with figure(path) as axes:
        for fold, trial in enumerate(result.trials):  # not averaged: their lengths may differ
            steps, training, held_out = trial.curve.T
            axes.plot(steps, training, color=COLOURS[0], label=None if fold else "training rows")
            axes.plot(
                steps, held_out, "--", color=COLOURS[1], label=None if fold else "held-out rows"
            )
        axes.axhline(result.baseline.log_loss, color="grey", linestyle=":", label="class prior")
        title = "Learning curves" + (", for each fold" if len(result.trials) > 1 else "")
        axes.set(xlabel="step", ylabel="log-loss", title=title)
        axes.legend()


def plot_confusion(counts: Array, target: str, classes: list[str], path: Path) -> None:
    side = min(4.5 + 0.25 * len(classes), 18)
    with figure(path, size=(side + 1, side)) as axes:
        image = axes.imshow(counts, cmap="Blues", vmin=0)
        axes.figure.colorbar(image, label="rows", shrink=0.8)
        axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel=f"predicted {target}", ylabel=f"true {target}", title="Held-out rows")
        if len(classes) <= 20:
            for (row, column), rows in np.ndenumerate(counts):
                colour = "white" if rows > counts.max() / 2 else "black"
                axes.text(column, row, f"{rows:,}", ha="center", va="center", color=colour)


def plot_roc(
    curves: dict[int, tuple[Array, Array]], target: str, classes: list[str], path: Path
) -> None:
    dashes = ["-", "--", "-."]
    with figure(path, size=(6, 5.5)) as axes:
        for n, (k, curve) in enumerate(curves.items()):
            if len(curves) <= len(COLOURS) * len(dashes):
                axes.plot(*curve, dashes[n // len(COLOURS)], label=f"class {classes[k]}")
            else:
                axes.plot(*curve, color=COLOURS[0], alpha=0.4, label=None if n else "each class")
        axes.plot([0, 1], [0, 1], ":", color="grey", label="chance")
        axes.set(xlabel="false positive rate", ylabel="true positive rate")
        axes.set_title(f"ROC for {target}, on held-out rows")
        axes.legend(loc="lower right", ncols=1 + len(axes.lines) // 12)
