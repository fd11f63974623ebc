import tracemalloc

import numpy as np
import pytest

import tinygrad_edu as tg
from tinygrad_edu.models.tabular import InputError, fit, inputs, load, tuning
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
    rows = inputs.Inputs(x, np.arange(3), np.empty((500, 0), int), [])
    *_, (_, network) = Problem(rows, y, 2, hidden=0, seed=0).stages(np.arange(500), penalty=0.01)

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


@pytest.mark.parametrize(("hidden", "classes"), [(0, 2), (0, 3), (4, 2)])
def test_a_column_left_as_codes_gives_the_same_model(write, monkeypatch, hidden, classes):
    rng = np.random.default_rng(0)
    x, code = rng.normal(size=600), rng.integers(12, size=600)
    y = np.digitize(x + code % 3 + rng.logistic(size=600) / 2, [0.5, 1.5][: classes - 1])
    path = write(a=[f"c{n}" if n else "" for n in code], x=x, y=y)
    written_out = fit(path, "y", hidden=hidden).classifier
    expected = written_out.predict(path).probabilities
    monkeypatch.setattr(inputs, "MAX_WRITTEN_OUT", 1)
    assert written_out.predict(path).probabilities == pytest.approx(expected, abs=1e-12)
    found = fit(path, "y", hidden=hidden).classifier.predict(path).probabilities
    assert np.abs(found - expected).mean() < (0.02 if hidden else 0.001)


def test_memory_does_not_follow_rows_times_categories(write):
    code = np.random.default_rng(0).integers(1_500, size=9_000)
    path = write(c=[f"c{n}" for n in code], y=code % 2)
    tracemalloc.start()
    try:
        result = fit(path, "y")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 9_000 * 1_500 * 8 / 4
    assert result.scores.auc > 0.99


def test_row_names_are_not_learned_from_a_file_sorted_by_its_target(write):
    rng = np.random.default_rng(0)
    path = write(
        rownames=np.cumsum(rng.integers(1, 7, 200)), x=rng.normal(size=200), y=np.arange(200) // 120
    )
    result = fit(path, "y")
    assert "Left out (identifier): rownames" in result.notes
    assert result.scores.auc < 0.75


def test_a_column_that_gives_the_target_away_is_named(write):
    rng = np.random.default_rng(0)
    y = rng.random(300) < 0.3
    path = write(
        honest=y + rng.normal(size=300),
        refund=y * rng.uniform(5, 90, 300),
        reason=np.where(y, rng.choice(["moved", "price"], 300), ""),
        status=np.where(y ^ (np.arange(300) < 3), "gone", "here"),
        y=y,
    )
    assert "all but gives y away: reason, refund, status. " in fit(path, "y").notes[-1]
    assert not any("away" in n for n in fit(path, "y", drop=["refund", "reason", "status"]).notes)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_file_with_no_header_gives_the_same_predictions(write, shoppers, tmp_path, place):
    expected = fit(write(**shoppers), "bought").classifier.predict(write(**shoppers)).probabilities

    def bare(*columns):
        return write("".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=True)))

    known = [shoppers["age"], shoppers["city"]]
    columns = [*known[:place], shoppers["bought"], *known[place:]]
    result = fit(bare(*columns), str(place + 1))
    assert result.notes[0] == "No header: every row is data, and the columns are named 1 to 3"
    result.classifier.save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    for given in columns, known, [*known[:place], [""] * 60, *known[place:]]:
        assert model.predict(bare(*given)).probabilities == pytest.approx(expected)
    with pytest.raises(InputError, match=r"no header and 4 columns\. It needs the 3"):
        model.predict(bare(*columns, known[0]))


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
        ([0, 1, 0, 1, "x", "x"], {}, "line 6, column 'y'"),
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
