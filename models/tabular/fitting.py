"""Fit a classifier to a CSV file, and measure it on rows that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from ..console import InputError, listing, progress, shorten
from ..metrics import Array, Scores, log_prior, score
from .classifier import Classifier
from .column import Column, label_order
from .features import Feature, Numeric, describe_gaps, learn_feature, with_real_na
from .inputs import encode
from .leaks import gives_away
from .reader import Table, read_table
from .tuning import Problem, stratified_folds

MAX_CLASSES = 100
MAX_NUMERIC_CLASSES = 20
MAX_HIDDEN = 1024
CURVE_ROWS = 10_000  # the learning curves are measured on at most this many rows
LEAK_ROWS = 10_000  # and each column is tried alone on this many


@dataclass
class Trial:
    """One model, trained on some of the rows and applied to the others."""

    classifier: Classifier
    notes: list[str]
    penalty: float
    curve: Array  # rows of (step, training loss, held-out loss)
    y: Array  # the held-out rows' classes,
    log_p: Array  # the model's answers for them,
    baseline_log_p: Array  # and the class prior's


@dataclass
class Fit:
    """The model to keep, with the trials that measured it: one for each fold."""

    classifier: Classifier
    notes: list[str]  # on what was skipped, left out or filled in
    penalty: float
    class_counts: Array
    trials: list[Trial]

    @property
    def scores(self) -> Scores:
        return Scores(*np.mean([score(t.log_p, t.y) for t in self.trials], axis=0).tolist())

    @property
    def baseline(self) -> Scores:
        folds = [score(t.baseline_log_p, t.y) for t in self.trials]
        return Scores(*np.mean(folds, axis=0).tolist())


def fit(
    path: str | Path,
    target: str,
    *,
    hidden: int = 0,
    folds: int | None = None,
    categorical: Sequence[str] = (),
    numeric: Sequence[str] = (),
    drop: Sequence[str] = (),
    seed: int = 0,
    encoding: str = "utf-8",
    header: bool | None = None,
    decimal: str | None = None,
) -> Fit:
    """Learn to predict the column `target` from the others. The options are the command's.

    Without `folds`, the model is trained on four fifths of the rows and measured on the rest.
    With `folds`, it is cross-validated and then trained on every row.
    """
    if not 0 <= hidden <= MAX_HIDDEN:
        raise InputError(f"--hidden must be from 0 to {MAX_HIDDEN}, not {hidden}.")
    if seed < 0:
        raise InputError(f"--seed must be 0 or more, not {seed}.")
    table = read_table(path, encoding, header=header, decimal=decimal, wanted=[target])
    outcome = table[target]
    kinds = column_kinds(table, categorical=categorical, numeric=numeric, drop=drop)
    if kinds.get(outcome.name) == "drop":
        raise InputError(f"{outcome.name!r} is the target, so it cannot be dropped.")
    classes, y = read_classes(outcome, kinds.get(outcome.name) == "categorical")
    labelled = np.flatnonzero(y >= 0)
    counts = np.bincount(y[labelled])
    most_folds = np.sort(counts)[-2]  # each fold needs two classes, or it has no AUC
    if folds is not None and not 2 <= folds <= most_folds:
        raise InputError(f"--folds must be from 2 to {most_folds} for these classes, not {folds}.")

    def run_trial(training: Array, held_out: Array) -> Trial:
        features, notes = learn_features(table, outcome, kinds, training, y)
        problem = Problem(encode(features, table), y, len(classes), hidden, seed, folds or 1)
        penalty = problem.choose_penalty(training)
        samples = training[:CURVE_ROWS], held_out[:CURVE_ROWS]
        curve = []
        for step, network in problem.stages(training, penalty):
            curve.append([step, *(problem.losses(network, rows).mean() for rows in samples)])
        log_p = network.log_probabilities(problem.x[held_out])
        baseline = np.broadcast_to(log_prior(y[training], len(classes)), log_p.shape)
        unnamed = None if table.layout.has_header else table.width
        classifier = Classifier(outcome.name, classes, features, network, unnamed)
        return Trial(classifier, notes, penalty, np.array(curve), y[held_out], log_p, baseline)

    splits = stratified_folds(y[labelled], folds or min(5, most_folds), seed)
    trials = []
    with progress((folds or 0) + 1, "fitting", "model", delay=0) as advance:
        for training, held_out in islice(splits, folds or 1):
            trials.append(run_trial(labelled[training], labelled[held_out]))
            advance(1)
        kept = trials[0]
        if folds:  # nothing is held out from the final model, so its trial's scores go unused
            kept = run_trial(np.random.default_rng(seed).permutation(labelled), labelled[:1])

    features = kept.classifier.features
    notes = table.notes([feature.name for feature in features if isinstance(feature, Numeric)])
    if len(labelled) < len(table):
        notes.append(f"Rows skipped because the target is missing: {np.sum(y < 0):,}")
    notes += kept.notes + describe_gaps(features, table)
    sample = np.random.default_rng(seed).choice(labelled, min(len(labelled), LEAK_ROWS), False)
    if leaks := [f.name for f in features if gives_away(f.read(table[f.name])[sample], y[sample])]:
        notes.append(
            f"One column alone all but gives {shorten(outcome.name)} away: {listing(leaks)}. "
            "If it will not be known when you predict, name it in --drop."
        )
    return Fit(kept.classifier, notes, kept.penalty, counts, trials)


def column_kinds(table: Table, **options: Sequence[str]) -> dict[str, str]:
    """Map each column that an option names to that option."""
    kinds: dict[str, str] = {}
    for kind, names in options.items():
        for name in [names] if isinstance(names, str) else names:
            if (other := kinds.setdefault(table[name].name, kind)) != kind:
                raise InputError(f"{name!r} is named in both --{other} and --{kind}.")
    return kinds


def read_classes(column: Column, is_categorical: bool) -> tuple[list[str], Array]:
    """The target's classes, and each row's class number (-1 where it is missing)."""
    every_row = np.ones(len(column.lines), bool)
    if is_categorical:
        column = with_real_na(column, every_row, is_stated=True)
    classes, y = column.labels
    target = f"the target {column.name!r}"
    if len(classes) < 2:
        found = f"a single class, {classes[0]!r}" if classes else "no values"
        raise InputError(f"{target} has {found}. Two or more classes are needed.")
    if not is_categorical and column.is_numeric(every_row):
        advice = "If its values are classes, name the column in --categorical."
        has_fractions = np.any(np.abs(column.numbers(advice)) % 1 > 0)
        if len(classes) > (2 if has_fractions else MAX_NUMERIC_CLASSES):
            raise InputError(
                f"{target} looks continuous, with {len(classes):,} different numbers, "
                f"and fit predicts only classes. {advice}"
            )
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{target} has {len(classes):,} classes; the limit is {MAX_CLASSES}.")
    column.check_labels(keep_case=is_categorical)
    counts = np.bincount(y[y >= 0])
    if counts.min() == 1:
        raise column.error(
            int(np.argmax(y == counts.argmin())),
            "is the only row of its class, too few to both train and test on. Correct it, add "
            "more like it or, if it is a row of units, headings or totals, delete it.",
        )
    return classes, y


def learn_features(
    table: Table, target: Column, kinds: dict[str, str], rows: Array, y: Array
) -> tuple[list[Feature], list[str]]:
    """The features that `rows` give, and a note for each reason to leave columns out."""
    mask = np.zeros(len(table), bool)
    mask[rows] = True
    features = []
    left_out: dict[str, list[str]] = {}
    # In order of name, so that the order in the file cannot matter.
    keys = sorted(table.columns, key=label_order)
    columns = [table.columns[key] for key in keys if table.columns[key] is not target]
    with progress(len(columns), "encoding", "column") as advance:
        for column in columns:
            kind = kinds.get(column.name)
            feature = "--drop" if kind == "drop" else learn_feature(column, mask, kind, y)
            if isinstance(feature, str):
                left_out.setdefault(feature, []).append(column.name)
            else:
                features.append(feature)
            advance(1)
    notes = [f"Left out ({why}): {listing(names, len(names))}" for why, names in left_out.items()]
    if "identifier" in left_out:
        notes.append("To use an identifier as a quantity, name it in --numeric")
    if not features:
        raise InputError(". ".join(["no column is left to learn from", *notes]) + ".")
    return features, notes
