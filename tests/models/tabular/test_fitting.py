import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.models.tabular import InputError, fit, tuning
from tinygrad_edu.models.tabular.report import plot_learning_curves, verdict
from tinygrad_edu.models.tabular.tuning import Problem, stratified_folds


@pytest.mark.parametrize("hidden", [0, 8])
def test_admissions_come_within_a_hundredth_of_scikit_learn(data_dir, hidden):
    path = data_dir / "student_data.csv"
    result = fit(path, "admit", categorical=["rank"], folds=10, hidden=hidden)
    assert result.scores.log_loss == pytest.approx(0.588, abs=0.01)
    assert result.baseline == pytest.approx((0.683, 0.625, 0.5), abs=0.001)


@pytest.mark.parametrize("hidden", [0, 8])
def test_bank_comes_within_a_hundredth_of_scikit_learn_or_beats_it(data_dir, hidden):
    scores = fit(data_dir / "bank.csv", "y", folds=10, hidden=hidden).scores
    assert scores.log_loss < 0.252 + 0.01
    assert scores.auc > 0.889 - 0.01


@pytest.mark.parametrize(("whitened", "likeness"), [(500, 0.999), (0, 0)])
def test_training_reaches_the_penalised_optimum(monkeypatch, whitened, likeness):
    monkeypatch.setattr(tuning, "MAX_WHITENED", whitened)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 3))
    y = (2 * x[:, 1] + rng.logistic(size=500) > 1).astype(int)
    x[:, 1] = likeness * x[:, 0] + np.sqrt(1 - likeness**2) * x[:, 1]
    *_, (_, network) = Problem(x, y, 2, hidden=0, seed=0).stages(np.arange(500), penalty=0.01)

    def objective(w):
        logits = x @ w[:3] + w[3]
        return (logits.softplus() - y * logits).sum() + 0.01 / 2 * (w[:3] ** 2).sum()

    optimum = np.zeros(4)
    for _ in range(10):
        optimum -= np.linalg.solve(tg.hessian(objective)(optimum), tg.grad(objective)(optimum))
    found = np.append(network.output.weight.numpy(), network.output.bias.numpy())
    assert found == pytest.approx(optimum, rel=0.01, abs=0.01)


@pytest.mark.parametrize("hidden", [0, 8])
def test_separable_and_badly_scaled_data(write, hidden):
    a, b = np.random.default_rng(0).normal(size=(2, 900))
    path = write(a=5 + a * 1e-6, b=b * 1e12, y=a + b > 0)
    result = fit(path, "y", hidden=hidden)
    assert result.scores.accuracy > 0.98
    assert result.scores.log_loss < 0.05
    assert "The model beats" in verdict(result)


@pytest.mark.parametrize("hidden", [0, 8])
def test_separable_and_skewed_data(write, hidden):
    a, b = np.exp(4 * np.random.default_rng(0).normal(size=(2, 600)))
    assert fit(write(a=a, b=b, y=a > b), "y", hidden=hidden).scores.accuracy > 0.97


def test_a_few_huge_values_do_not_hide_a_column(write):
    a, b = np.random.default_rng(0).normal(size=(2, 600))
    y = a + b > 0
    a[y & (np.arange(600) < 10)] = 999_999
    assert fit(write(a=a, b=b, y=y), "y").scores.accuracy > 0.97


def test_many_classes_in_a_row_are_separated(write):
    labels = np.arange(600) % 20
    x = labels + np.random.default_rng(0).normal(size=600) / 10
    assert fit(write(x=x, y=labels), "y").scores.log_loss < 0.1


def test_a_network_learns_a_rare_class(write):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 2_000))
    result = fit(write(x=x, z=z, y=2 * x + rng.logistic(size=2_000) > 6.5), "y", hidden=8)
    assert result.scores.log_loss < 0.9 * result.baseline.log_loss


def test_a_few_rows_that_happen_to_be_separable_are_not_trusted(write):
    rng = np.random.default_rng(7)
    x = rng.normal(size=(2_030, 3))
    y = (5 * x[:, 0] + rng.logistic(size=len(x)) > 0).astype(int)
    model = fit(write(a=x[:30, 0], b=x[:30, 1], c=x[:30, 2], y=y[:30]), "y").classifier
    p = model.predict(write(a=x[:, 0], b=x[:, 1], c=x[:, 2])).probabilities
    assert -np.log(p[np.arange(len(y)), y]).mean() < 0.5


def test_learning_curves_start_untrained_and_may_differ_in_length(write, shoppers, tmp_path):
    result = fit(write(**shoppers), "bought", folds=2)
    assert [trial.curve[0, 0] for trial in result.trials] == [0, 0]
    result.trials[0].curve = result.trials[0].curve[:5]
    plot_learning_curves(result, tmp_path / "curves.png")
    assert (tmp_path / "curves.png").exists()


def test_a_hidden_layer_learns_what_a_line_cannot(write):
    a, b = np.random.default_rng(0).normal(size=(2, 150))
    path = write(a=a, b=b, y=a * b > 0)
    assert fit(path, "y", hidden=8).scores.accuracy > 0.85
    assert "does not beat" in verdict(fit(path, "y"))


@pytest.mark.parametrize("hidden", [0, 8])
def test_noise_is_not_overfitted(write, hidden):
    rng = np.random.default_rng(0)
    noise = {f"x{n}": rng.normal(size=150) for n in range(40)}
    result = fit(write(**noise, y=rng.integers(2, size=150)), "y", hidden=hidden)
    assert result.scores.log_loss < result.baseline.log_loss + 0.02
    assert "does not beat" in verdict(result)


def test_three_classes_use_softmax(write):
    labels = np.tile(["10", "2", "3"], 30)
    path = write(x=labels.astype(int) + np.linspace(0, 0.3, 90), y=labels)
    prediction = fit(path, "y").classifier.predict(path)
    assert prediction.classes == ["2", "3", "10"]
    assert prediction.labels == labels.tolist()
    assert prediction.probabilities.sum(axis=1) == pytest.approx(np.ones(90))


def test_only_the_seed_and_the_training_rows_shape_the_model(write, shoppers):
    def model(seed=0, **columns):
        classifier = fit(write(**columns), "bought", seed=seed).classifier
        return classifier.features, classifier.network.output.weight.numpy().tolist()

    first = model(**shoppers)
    assert model(seed=1, **shoppers) != first
    _, held_out = next(stratified_folds(shoppers["bought"] == "yes", 5, seed=0))
    shoppers["age"][held_out] = 1e6
    shoppers["city"][held_out] = "Rome"
    assert model(**dict(reversed(shoppers.items()))) == first


def test_folds_hold_out_each_row_once_and_keep_the_classes_balanced():
    y = np.repeat([0, 1], [40, 10])
    splits = list(stratified_folds(y, 5, seed=0))
    assert sorted(np.concatenate([held_out for _, held_out in splits])) == list(range(50))
    for training, held_out in splits:
        assert sorted([*training, *held_out]) == list(range(50))
        assert np.bincount(y[held_out]).tolist() == [8, 2]


def test_the_smallest_table_fits(write):
    result = fit(write(x=[0.1, 0.2, 5.1, 5.2], y=["No", "No", "Yes", "YES"]), "y")
    assert result.scores.accuracy == 1
    assert result.classifier.classes == ["No", "Yes"]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (["a"] * 6, {}, "a single class, 'a'"),
        ([""] * 6, {}, "no values"),
        ([0.5, 1.5, 2.5] * 2, {}, "looks continuous"),
        ([*range(21)] * 2, {}, "looks continuous"),
        ([f"c{n}" for n in range(101)] * 2, {}, "101 classes"),
        ([0, 1, 0, 1, "?", "?"], {}, "line 6, column 'y'"),
        ([*"aabbc"], {}, "line 6, column 'y': 'c' is the only row of its class"),
        ([*"aaAAbb"], {}, "letter case"),
        ([*"aabb"], {"folds": 3}, "--folds must be from 2 to 2"),
        ([*"aabb"], {"hidden": -1}, "--hidden must be"),
        ([*"aabb"], {"seed": -1}, "--seed must be"),
        ([*"aabb"], {"drop": ["X"]}, r"no column is left .*\(--drop\): x"),
        ([*"aabb"], {"drop": ["y"]}, "is the target"),
        ([*"aabb"], {"drop": ["x"], "categorical": ["x"]}, "named in both"),
    ],
)
def test_what_cannot_be_fitted_is_refused(write, y, options, message):
    with pytest.raises(InputError, match=message):
        fit(write(x=np.arange(len(y)) / 3, y=y), "y", **options)
