import numpy as np
import pytest

from tinygrad_edu.models.tabular import InputError, features
from tinygrad_edu.models.tabular.features import (
    Categorical,
    Numeric,
    describe_gaps,
    encode,
    learn_feature,
)
from tinygrad_edu.models.tabular.reader import read_table


@pytest.fixture
def learn(write):
    """Learn one column from its first `rows` cells. Give the feature and the table."""

    def learn(cells, name="a", rows=None, kind=None):
        table = read_table(write(**{name: cells, "other": range(len(cells))}))
        return learn_feature(table[name], np.arange(rows or len(cells)), kind), table

    return learn


def test_numbers_are_standardised_and_filled_from_the_training_rows_alone(learn):
    feature, table = learn([2, 6, "NA", 100], rows=3)
    assert encode([feature], table).ravel() == pytest.approx([-1, 1, 0, 48])
    assert describe_gaps([feature], table)[0].endswith("a (1)")


def test_categories_come_from_the_training_rows_alone(learn):
    feature, table = learn([*"xxxxyyzz", "", "new"], rows=9)
    assert feature == Categorical("a", ["x", "y", "z"], [0.5, 0.25, 0.25])
    assert encode([feature], table)[[0, 8, 9]].tolist() == [[0.5, -0.25, -0.25], [0] * 3, [0] * 3]
    assert "'new' in a (1, first on line 11)" in describe_gaps([feature], table)[1]


@pytest.mark.parametrize("size", [1e-300, 1e300])
def test_extreme_scales_do_not_overflow(learn, size):
    feature, table = learn([size, 3 * size])
    assert encode([feature], table).ravel() == pytest.approx([-1, 1])


def test_every_spelling_of_a_flag_is_encoded_alike(learn):
    spellings = [("0", "1"), ("0.0", "1.0"), ("no", "Yes"), ("FALSE", "TRUE")]
    learned = [learn([no, no, no, yes, ""]) for no, yes in spellings]
    for feature, _ in learned:
        for _, table in learned:
            assert encode([feature], table).ravel().tolist() == [-0.25, -0.25, -0.25, 0.75, 0]


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("a", ["", "NA"], "empty"),
        ("a", [7, 7.0], "constant"),
        ("a", ["x", "x"], "constant"),
        ("a", range(1001, 1021), "identifier"),
        ("user_id", [90, 17, 523], "identifier"),
        ("PassengerId", [90, 17, 523], "identifier"),
        ("Unnamed: 0.1", [90, 17, 523], "identifier"),
        ("phone", [5550190, 5550117, 5550523], "identifier"),
        ("a", ["2024-01-31", "2024-02-01T09:30:00Z"] * 3, "date"),
        ("a", ["1/31/24", "31.01.2024", "1 Feb 2024", "2024년 2월 1일"] * 3, "date"),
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
        (['"1,5"', '"2,5"'] * 3, "decimal comma"),
        (["1 200", "1 300"] * 3, "thousands separator"),
        (["#DIV/0!"] * 4 + [1], "spreadsheet error"),
        (["Oslo", "oslo"] * 3, "line 3, .* letter case from 'Oslo' on line 2"),
    ],
)
def test_a_fault_does_not_become_a_category(learn, cells, message):
    with pytest.raises(InputError, match=message):
        learn(cells)


def test_points_are_queried_where_the_model_expects_thousands(learn):
    income, _ = learn([1500, 2500])
    with pytest.raises(InputError, match=r"'1\.200' may have a point as its thousands"):
        encode([income], learn(["1.200", "2.750"])[1])
    assert encode([income], learn(["1.2000", "2.750"])[1])[0, 0] == pytest.approx(-3.9976)


def test_categorical_keeps_codes_and_letter_case(learn):
    assert learn([10, 2, "2.0", "3+"], kind="categorical")[0].categories == ["2", "10", "3+"]
    genotype, _ = learn(["AA", "Aa", "aa"], kind="categorical")
    assert genotype.codes(learn(["aa", "Aa", "aA"])[1]["a"]).tolist() == [2, 1, -1]


def test_too_large_an_encoding_is_refused_with_the_widest_column(learn, monkeypatch):
    feature, table = learn([*"xyz"] * 2)
    monkeypatch.setattr(features, "MAX_CELLS", 17)
    with pytest.raises(InputError, match=r"limit of 17 .* 'a' makes 3"):
        encode([feature], table)
