"""Time `tinygrad-edu fit` on a large table, beside pandas with scikit-learn.

    python benchmarks/fit_scale.py [--rows 1000000] [--file table.csv] [--runs 5]

Each side is a whole process that reads the file, encodes it, trains on four fifths of the rows and
scores the rest. Ours also chooses its penalty, and saves three figures and the model. The two draw
different splits, so their scores differ by sampling noise. They take turns, and the medians are
shown. Needs Linux or macOS.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

NUMERIC, TEXT = 16, 3  # with the target, 20 columns
COLOURS = np.array(["red", "green", "blue", "amber", "violet"])

PEER = """
import sys
import pandas as pd
from sklearn.compose import make_column_selector as select, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

x = pd.read_csv(sys.argv[1])
y = x.pop("y") == "yes"
x, x_test, y, y_test = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
encoder = make_column_transformer(
    (StandardScaler(), select(dtype_include="number")), remainder=OneHotEncoder()
)
p = make_pipeline(encoder, LogisticRegression()).fit(x, y).predict_proba(x_test)[:, 1]
accuracy = ((p > 0.5) == y_test).mean()
print("logistic regression", accuracy, log_loss(y_test, p), roc_auc_score(y_test, p))
"""


def write_table(path, rows):
    """Numbers on scales from 0.001 to 1,000 and text columns, with a logistic target."""
    rng = np.random.default_rng(0)
    weights, scales = rng.normal(size=NUMERIC) / 2, np.logspace(-3, 3, NUMERIC)
    line = ",".join(["%.6g"] * NUMERIC + ["%s"] * (TEXT + 1)) + "\n"
    with path.open("w") as file:
        print(*(f"x{n}" for n in range(NUMERIC + TEXT)), "y", sep=",", file=file)
        for start in range(0, rows, 10_000):
            count = min(10_000, rows - start)
            numbers = rng.normal(size=(count, NUMERIC))
            codes = rng.integers(len(COLOURS), size=(count, TEXT))
            logit = numbers @ weights + (codes - 2).sum(axis=1) / 4
            y = np.where(rng.logistic(size=count) < logit, "yes", "no")
            file.writelines(
                line % row for row in zip(*(numbers * scales).T, *COLOURS[codes].T, y, strict=True)
            )


def measure(name, arguments):
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{name} failed")
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    scores = next(line for line in output.splitlines() if "logistic regression" in line)
    _, log_loss, auc = map(float, scores.split()[-3:])
    return seconds, gigabytes, log_loss, auc


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--file", type=Path, help="keep the table here, and use it again next time")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        table = args.file or Path(folder, "table.csv")
        if not table.exists():
            write_table(table, args.rows)
        print(f"{table.stat().st_size / 1e6:.0f} MB of CSV")
        ours = ["-m", "tinygrad_edu.models.cli", "fit", table, "--target", "y", "--out", folder]
        sides = {"tinygrad-edu fit": ours, "pandas + scikit-learn": ["-c", PEER, table]}
        runs = [{name: measure(name, sides[name]) for name in sides} for _ in range(args.runs)]
        for name in sides:
            figures = map(statistics.median, zip(*(run[name] for run in runs), strict=True))
            print("{:22} {:5.1f} s {:5.2f} GB  log-loss {:.3f}  AUC {:.3f}".format(name, *figures))
