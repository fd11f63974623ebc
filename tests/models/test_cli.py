import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tinygrad_edu.models.tabular import fit, fitting, report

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


def test_another_fit_keeps_every_earlier_run(command, write, shoppers, monkeypatch):
    def draw(result, out):
        (out / "roc.png").write_text(str(result.scores))

    def contents():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()}

    def fail(*arguments):
        raise OSError("No space left on device")

    monkeypatch.setattr(report, "save_figures", draw)
    arguments = "fit", write(**shoppers), "--target", "bought", "--seed"
    expected = {}
    for run in 1, 2, 3:
        output = command(*arguments, run)[1]
        assert (f"model.{run - 1}.npz" in output) is (run > 1)
        found = contents()
        latest = {
            f"model.{run}.npz": found.pop("model.npz"),
            f"roc.{run}.png": found.pop("roc.png"),
        }
        assert found == expected
        expected |= latest

    before = contents()
    monkeypatch.setattr(np, "savez_compressed", lambda *arguments, **arrays: fail())
    assert command(*arguments, 4)[0] == 2
    assert contents() == before


def test_running_out_of_memory_is_a_message(command, write, shoppers, monkeypatch):
    monkeypatch.setattr(fitting, "encode", lambda *arguments: np.empty(2**58))
    status, _, error = command("fit", write(**shoppers), "--target", "bought")
    assert status == 2
    assert "out of memory" in error


def test_the_options_settle_an_ambiguous_file(command, write):
    path = write("0;1;2\n" + "".join(f"{n},250;{n % 3 + 1},125;{n % 2}\n" for n in range(1, 9)))
    assert "--header yes" in command("fit", path, "--target", 2)[2]
    assert "--decimal comma" in command("fit", path, "--target", 2, "--header", "yes")[2]
    options = "--header", "yes", "--decimal", "comma"
    output = command("fit", path, "--target", 2, *options)[1]
    assert "Read with a decimal comma: 0, 1" in output
    assert len(command("predict", "out/model.npz", path, *options)[1].splitlines()) == 9


def test_messages_are_ascii(command, write):
    error = command(
        "fit", write(x=[1, 2, 3, "x" * 99], y=[0, 1] * 2), "--target", "y", "--numeric", "x"
    )[2]
    assert "xxx...'" in error
    assert error.isascii()


def test_only_fit_and_predict_load_pyarrow():
    code = "import sys, tinygrad_edu.models.cli; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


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
