"""Figures from Nakai's book, from a TensorFlow and a NumPy run of the tutorials, and from UCLA."""

import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.models.console import InputError
from tinygrad_edu.models.tutorials import admissions, applicants
from tinygrad_edu.models.tutorials.infection import patients


def table(report, title):
    """The numbers in the printed table whose header starts with `title`."""
    _, *rows = report[report.index(title) :].split("\n\n")[0].splitlines()
    return np.array([re.findall(r"-?\d+\.\d+", row) for row in rows], float)


def weights(report):
    return [float(number) for number in re.findall(r"w\d = (-?\d+\.\d+)", report)]


def saved():
    return {path.name for path in Path("out").iterdir()}


def test_the_patients_are_the_books():
    x, t = patients(20160512, 20, 15)
    assert [*x[0], t[0]] == pytest.approx([20.72988036, 18.20935928, 1], abs=1e-8)


def test_infection(command):
    _, report, _ = command("run", "infection")
    losses, accuracies = table(report, "step").T
    book = [15.165894, 10.772635, 8.197757, 6.576121, 5.511973]
    book += [4.798011, 4.314180, 3.986264, 3.766511, 3.623064]
    assert losses == pytest.approx(book, abs=5e-5)
    assert accuracies.tolist() == [0.885714, 0.914286, 0.971429, 0.971429] + [0.942857] * 6
    assert weights(report) == pytest.approx([-15.6304, 0.5603, 0.492596], abs=5e-4)
    assert f"probability {1 / (1 + np.exp(15.6304 - 0.5603 * 15 - 0.492596 * 16)):.3f}" in report
    assert saved() == {"infection.png", "infection_graph.svg", "infection_backward.html"}


def test_overfitting(command):
    _, report, _ = command("run", "overfitting")
    training, test, wide_training, wide_test = table(report, "accuracy at step").T
    assert training.tolist() == [0.437500, 0.639286, 0.813393, 0.896429, 0.904464]
    assert test.tolist() == [0.396429, 0.621429, 0.778571, 0.871429, 0.871429]
    assert weights(report) == pytest.approx([-2.247582, 0.076663, 0.087081], abs=1e-5)
    assert wide_training[-1] > 0.98
    assert wide_test[-1] < test[-1]
    assert saved() == {"overfitting.png", "overfitting_graph.svg", "overfitting_backward.html"}


def test_admissions_on_the_real_file(command, data_dir):
    _, report, _ = command("run", "admissions", "--data", data_dir / "student_data.csv")
    errors = [[0.272745, 0.212289, 0.208303, 0.207463], [0.257184, 0.208414, 0.205449, 0.203658]]
    np.testing.assert_allclose(table(report, "MSE after")[[0, 1, 5, 9]].T, errors, 0, 1e-6)
    final = [
        [0.140977, -0.611424, 0.651348, -0.128141, -0.654102, -0.973340],
        [1.031651, -0.437433, -0.175233, -0.949418, -1.448297, -1.854877],
    ]
    np.testing.assert_allclose(table(report, "final weight").T, final, 0, 1e-6)
    accuracy, log_loss, _ = table(report, "on the test rows").T
    assert accuracy[:3].tolist() == [0.75] * 3
    assert log_loss[3] < log_loss[0]
    assert "simulated" not in report
    assert "rose" not in report


def test_admissions_says_that_it_simulates_and_derives_the_error_terms(command):
    _, report, _ = command("run", "admissions")
    assert "simulated" in report
    assert table(report, "on the test rows").shape == (4, 3)
    assert "= (p - y) * p * (1 - p)\n" in report
    assert "= p - y\n" in report
    assert saved() == {"admissions.png", "admissions_by_rank.png"} | {
        f"admissions{model}_{view}"
        for model in ("", "_network")
        for view in ("graph.svg", "backward.html")
    }


def test_a_rising_error_is_flagged(capsys):
    admissions.print_training({"loss": (tg.Tensor(np.zeros(6)), [0.3] + [0.2] * 8 + [0.25])})
    assert re.findall(r"\S+ \(rose!\)", capsys.readouterr().out) == ["0.250000 (rose!)"]


def test_simulated_applicants_resemble_the_real_ones():
    data = applicants.simulate()
    assert np.bincount(data.rank).tolist() == [0, 61, 151, 121, 67]
    assert (data.gre.mean(), data.gre.std()) == pytest.approx((588, 116), abs=12)
    assert (data.gpa.mean(), data.gpa.std()) == pytest.approx((3.39, 0.38), abs=0.05)
    assert np.corrcoef(data.gre, data.gpa)[0, 1] == pytest.approx(0.38, abs=0.1)
    assert data.admit.mean() == pytest.approx(0.317, abs=0.05)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2,600,3.0,1", "line 2, column 'admit'"),
        ("1,6000,3.0,1", "line 2, column 'gre'"),
        ("1,600,30,1", "line 2, column 'gpa'"),
        ("1,600,3.0,5", "line 2, column 'rank'"),
        ("1,600,NA,1", "19 complete rows"),
        ("0,600,3.0,1", "a single class"),
    ],
)
def test_applicants_that_the_tutorial_cannot_use_are_refused(write, row, message):
    with pytest.raises(InputError, match=message):
        applicants.read(write(f"admit,gre,gpa,rank\n{row}\n" + "0,500,3.5,2\n" * 19))


def test_newtons_method_gives_uclas_coefficients_and_standard_errors(data_dir):
    data = applicants.read(data_dir / "student_data.csv")
    x = np.column_stack([np.ones(400), data.gre, data.gpa, data.rank[:, None] == [2, 3, 4]])

    def loss(w):
        return admissions.cross_entropy((x @ w).sigmoid(), data.admit).sum()

    w = np.zeros(6)
    for _ in range(7):
        w -= np.linalg.solve(tg.hessian(loss)(w), tg.grad(loss)(w))
    errors = np.sqrt(np.diag(np.linalg.inv(tg.hessian(loss)(w))))
    coefficients = [-3.989979, 0.002264, 0.804038, -0.675443, -1.340204, -1.551464]
    assert w == pytest.approx(coefficients, abs=1e-6)
    assert errors == pytest.approx(
        [1.139951, 0.001094, 0.331819, 0.31649, 0.345306, 0.417832], abs=1e-6
    )
    assert 2 * loss(tg.Tensor(w)).item() == pytest.approx(458.52, abs=0.005)
