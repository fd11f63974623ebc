import numpy as np
import pytest

from tinygrad_edu.models.tabular import InputError
from tinygrad_edu.models.tabular.features import (
    Categorical,
    Numeric,
    describe_gaps,
    learn_feature,
)
from tinygrad_edu.models.tabular.inputs import encode
from tinygrad_edu.models.tabular.reader import read_table

RNG = np.random.default_rng(0)


@pytest.fixture
def learn(write):
    """Learn one column from its first `rows` cells. Give the feature and the table."""

    def learn(cells, name="a", rows=None, kind=None, y=None, other=None):
        places = np.arange(len(cells))
        table = read_table(write(**{name: cells, "other": other or places}), header=True)
        y = places % 2 if y is None else y
        return learn_feature(table[name], places < (rows or len(cells)), kind, y), table

    return learn


def test_numbers_are_standardised_and_filled_from_the_training_rows_alone(learn):
    feature, table = learn([2, 6, "NA", 100], rows=3)
    assert encode([feature], table).dense.ravel() == pytest.approx([-1, 1, 0, 48])
    assert describe_gaps([feature], table)[0].endswith("a (1)")


def test_categories_come_from_the_training_rows_alone(learn):
    feature, table = learn([*"xxxxyyzz", "", "new"], rows=9)
    assert feature == Categorical("a", ["x", "y", "z"], [0.5, 0.25, 0.25])
    assert encode([feature], table).dense[[0, 8, 9]].tolist() == [
        [0.5, -0.25, -0.25],
        [0] * 3,
        [0] * 3,
    ]
    assert "'new' in a (1, first on line 11)" in describe_gaps([feature], table)[1]


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_extreme_scales_do_not_overflow(learn, size):
    feature, table = learn([size, 3 * size])
    assert encode([feature], table).dense.ravel() == pytest.approx([-1, 1])


def test_every_spelling_of_a_flag_is_encoded_alike(learn):
    spellings = [("0", "1"), ("0.0", "1.0"), ("no", "Yes"), ("FALSE", "TRUE")]
    learned = [learn([no, no, no, yes, ""]) for no, yes in spellings]
    for feature, _ in learned:
        for _, table in learned:
            assert encode([feature], table).dense.ravel().tolist() == [-0.25, -0.25, -0.25, 0.75, 0]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("a", ["", "NA"], "empty"),
        ("a", [7, 7.0], "constant"),
        ("a", ["x", "x"], "constant"),
        ("a", range(1001, 1021), "identifier"),
        ("user_id", [90, 17, 523], "identifier"),
        ("PassengerId", [90, 17, 523], "identifier"),
        ("a", [4, 10, 11, 13, 15, 16, 17, 18, 19, 20, 22, 23, 24, 25], "identifier"),
        ("a", RNG.choice(600, 200, replace=False), "identifier"),
        ("a", np.cumsum(RNG.integers(1, 30, 200)), "identifier"),
        ("a", range(10, 1000, 10), "identifier"),
        ("a", RNG.integers(2 * 10**9, 10**10, 20), "identifier"),
        (
            "a",
            [f"B/7 {n}" if n % 4 == 0 else n for n in range(900, 40_000, 777)],
            "identifier or free text",
        ),
        ("a", [n if n % 4 else f"51-{n}" for n in range(900, 4000, 77)], "identifier or free text"),
        ("a", ["2024-01-31", "2024-02-01T09:30:00Z"] * 3, "date"),
        ("a", ["1/31/24", "31.01.2024", "1 Feb 2024", "2024년 2월 1일"] * 3, "date"),
        ("a", ["39.1 mm", "40 mm", "36.7 mm"], "numbers with a unit: delete the unit"),
        ("a", ["Ann", "Bo", "Cy"], "identifier or free text"),
    ],
)
def test_useless_columns_are_left_out_with_a_reason(learn, name, cells, reason):
    assert learn(cells, name)[0] == reason


def test_quantities_that_all_differ_are_kept(learn):
    assert isinstance(learn([n * n for n in range(20)], "paid")[0], Numeric)
    assert isinstance(learn(["1.2.3", "May"] * 3)[0], Categorical)
    assert isinstance(learn(range(20), kind="numeric")[0], Numeric)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 1, 1, "one"], "line 5, column 'a': 'one' is not a number"),
        ([1, 2, *["none"] * 5], "line 4, column 'a': 'none' is not a number"),
        (["$15", "$25"] * 3, "has a symbol"),
        ([*range(100, 900, 70), "1O5"], "'1O5' is not a number"),
        ([*range(100, 900, 70), "12 kg", "13 kg", "14 kg"], "'12 kg' is not a number"),
        (["#DIV/0!"] * 4 + [1], "spreadsheet error"),
        (["Oslo", "oslo"] * 3, "line 3, .* letter case from 'Oslo' on line 2"),
    ],
)
def test_a_fault_does_not_become_a_category(learn, cells, message):
    with pytest.raises(InputError, match=message):
        learn(cells)


def test_points_are_queried_where_the_model_expects_thousands(learn):
    income, _ = learn([1500, 2500])
    with pytest.raises(InputError, match=r"'1\.200' may mean .* 1200"):
        encode([income], learn(["1.200", "2.750"])[1])
    assert encode([income], learn(["1.2000", "2.750"])[1]).dense[0, 0] == pytest.approx(-3.9976)


def test_categorical_keeps_codes_and_letter_case(learn):
    assert learn([10, 2, "2.0", "3+"], kind="categorical")[0].categories == ["2", "10", "3+"]
    genotype, _ = learn(["AA", "Aa", "aa"], kind="categorical")
    assert genotype.read(learn(["aa", "Aa", "aA"])[1]["a"]).tolist() == [2, 1, -1]


@pytest.mark.parametrize("name", ["price_index", "number", "income"])
def test_quantities_are_kept_whatever_their_name_and_order(learn, name):
    rng = np.random.default_rng(0)
    for rows, spread in (30, 100), (200, 300), (200, 20_000), (2_000, 20_000), (2_000, 10**6):
        values = rng.normal(3 * spread, spread, rows).round()
        for cells in values, np.sort(values):
            assert isinstance(learn(cells, name)[0], Numeric)


def test_a_short_grid_is_a_quantity_even_with_rows_held_out(learn):
    ages = np.delete(np.arange(20, 80, 2), [3, 9, 10, 22])
    assert isinstance(learn(ages, y=1 * (ages > 45))[0], Numeric)


def test_numbers_that_rise_through_a_file_sorted_by_class_are_left_out(learn):
    cells = np.cumsum(np.random.default_rng(0).integers(1, 5_000, 40))
    assert learn(cells, y=np.arange(40) // 25)[0] == "identifier"


def test_na_is_a_category_among_abbreviations_or_when_stated(learn):
    regions = ["EU", "NA", "APAC", ""] * 3
    feature, table = learn(regions)
    assert feature.categories == ["APAC", "EU", "NA"]
    assert feature.read(learn(["NA", "", "NA"])[1]["a"]).tolist() == [2, -1, 2]
    assert describe_gaps([feature], table)[0].endswith("a (3)")
    assert describe_gaps([feature], table)[1] == "Read as a category, not as missing: NA in a"
    assert learn(regions, other=["NA", *range(11)])[0].categories == ["APAC", "EU"]
    assert learn(["Oslo", "NA", "Lima"] * 3)[0].categories == ["Lima", "Oslo"]
    assert learn(["Oslo", "NA"] * 3, kind="categorical")[0].categories == ["NA", "Oslo"]
    assert learn([1, "NA", 2] * 3, kind="categorical")[0].categories == ["1", "2"]
    assert learn(["YES", "NA", "NO"] * 3)[0].categories == ["NO", "YES"]
