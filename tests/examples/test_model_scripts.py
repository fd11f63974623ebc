"""Each script runs as it stands, and shows what it says it shows."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch):
    """Run an example, and give its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name))

    return run


def test_infection_reaches_the_books_loss(run):
    assert run("infection.py")["loss"].item() == pytest.approx(3.623064, abs=5e-5)


def test_overfitting_gets_worse_on_the_test_rows(run, capsys):
    run("overfitting.py")
    lines = capsys.readouterr().out.replace(",", "").splitlines()
    (first_training, first_test), *_, (training, test) = [
        (float(words[4]), float(words[9])) for words in map(str.split, lines)
    ]
    assert training < first_training / 10
    assert test > 2 * first_test


def test_admissions_finds_the_error_term(run):
    script = run("admissions.py")
    np.testing.assert_allclose(-360 * script["h"].grad, (script["y"] - script["p"]).numpy())


def test_admissions_reaches_the_tutorials_weights(run, data_dir):
    w = run("admissions.py", data_dir / "student_data.csv")["w"].numpy()
    expected = [1.031651, -0.437433, -0.175233, -0.949418, -1.448297, -1.854877]
    assert w == pytest.approx(expected, abs=1e-6)


def test_char_mlp_learns_more_than_how_common_each_letter_is(run, capsys):
    shares = np.bincount(y := run("char_mlp.py")["Y"]) / len(y)
    *_, last, invented = capsys.readouterr().out.splitlines()
    assert float(last.split()[-1]) < -np.sum(shares * np.log(shares)) - 1
    assert len(invented.split()) > 5
