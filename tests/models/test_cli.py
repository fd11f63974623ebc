import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tinygrad_edu.models.tabular import fit

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "tests/models/tabular/format_1.npz"


def test_fit_then_predict(command, write, shoppers):
    labels = np.where(shoppers.pop("bought") == "yes", "$\\frac{$ 예", "_no")
    labels[0], shoppers["age"][1] = "", np.nan
    path = write(**shoppers, id=range(60), blank=[""] * 60, **{"$x_$": labels})
    status, report, _ = command("fit", path, "--target", "$X_$", "--folds", 2)
    assert status == 0
    for line in [
        "Rows skipped because the target is missing: 1",
        "Left out (empty): blank",
        "Left out (identifier): id",
        "training average: age (1)",
        "mean of 2 folds",
        "class prior",
    ]:
        assert line in report
    saved = {file.name for file in Path("out").iterdir()}
    assert saved == {"model.npz", "learning_curves.png", "confusion_matrix.png", "roc.png"}

    status, output, notes = command("predict", "out/model.npz", write("city,age\nRome,80\nLima,9"))
    assert status == 0
    assert [row[0] for row in csv.reader(io.StringIO(output))][1:] == ["$\\frac{$ 예", "_no"]
    assert "'Rome' in city" in notes


def test_a_terminal_shows_a_bar_from_the_start_of_fitting(monkeypatch, write, shoppers):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    fit(write(**shoppers), "bought")
    assert "fitting:   0%" in terminal.getvalue()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit table.csv --target bougth", "Did you mean 'bought'?"),
        ("fit table.csv --target bought --drop cty", "Did you mean 'city'?"),
        ("fit table.csv --target age", "looks continuous"),
        ("fit table.csv --target bought --out table.csv", "table.csv"),
        ("fit nowhere.csv --target bought", "nowhere.csv"),
        ("predict table.csv table.csv", "not a model file"),
        ("run admissions --data table.csv", "no column 'admit'"),
        ("run --data table.csv", "no column 'admit'"),
        ("run infection --data table.csv", "--data is for admissions"),
    ],
)
def test_a_users_error_has_status_2_and_loses_nothing(command, write, shoppers, arguments, message):
    write(**shoppers)
    Path("out").mkdir()
    earlier = write("earlier", name="out/model.npz")
    status, output, error = command(*arguments.split())
    assert (status, output) == (2, "")
    assert message in error
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("file", ["models.py", "models/__init__.py"])
def test_a_users_own_models_and_ours_leave_each_other_alone(tmp_path, write, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    write("owner = 'user'", name=file)
    code = "import models; from tinygrad_edu.models.cli import main; print(models.owner); main()"
    output = subprocess.check_output(
        [sys.executable, "-c", code, "predict", MODEL, write("age,city\n50,Oslo\n")],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": "."},
        text=True,
    )
    assert output.startswith("user\npredicted,")
