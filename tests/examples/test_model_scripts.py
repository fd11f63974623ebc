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


@pytest.fixture
def run_shorter(tmp_path, monkeypatch):
    """Run an example with one of its settings changed, and give its variables."""

    def run(name, setting, shorter):
        code = (EXAMPLES / name).read_text(encoding="utf-8")
        assert code.count(setting) == 1
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name])
        variables = {"__file__": str(EXAMPLES / name), "__name__": "example"}
        exec(code.replace(setting, shorter), variables)
        assert (tmp_path / name).with_suffix(".png").exists()
        return variables

    return run


def test_the_cnn_reads_held_out_digits(run_shorter):
    pytest.importorskip("sklearn")
    assert run_shorter("digits_cnn.py", "= 15, 32", "= 4, 32")["accuracies"][-1] >= 0.98


def test_the_gpt_beats_a_bigram_model(run_shorter):
    script = run_shorter("char_gpt.py", "= 32, 64, 4, 2, 16, 1500", "= 8, 64, 4, 1, 32, 600")
    assert script["gpt"] < script["bigram"] - 0.1


def test_the_lstm_recalls_and_its_gradient_lasts(run_shorter):
    script = run_shorter("rnn_vs_lstm.py", "= 100, 4, 24, 32, 200", "= 30, 2, 16, 32, 80")
    rnn, lstm = (line.get_ydata() for line in script["gradient_axes"].lines)
    assert rnn[0] < 1e-4 * rnn[-1] and lstm[0] > 0.1 * lstm[-1]
    assert script["accuracies"]["LSTM"] > 0.95
