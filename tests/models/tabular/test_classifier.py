import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

from tinygrad_edu.models.tabular import InputError, Prediction, load

# Never write this file again: it stands for those that users already have.
FORMAT_1 = Path(__file__).with_name("format_1.npz")
ROWS_0_1_0 = "2019,job,code\n1.5,?,c7\nNA,cook,c599\n-2,,new\n"
EXPECTED_0_1_0 = [
    [0.05958488330758446, 0.500289353418419, 0.44012576327399655],
    [0.19839981214870633, 0.7238666546623426, 0.07773353318895106],
    [0.9528918803272388, 0.04497261684726315, 0.002135502825497961],
]


def test_a_file_of_format_1_still_predicts(write):
    prediction = load(FORMAT_1).predict(write("extra,CITY,Age\nx,oslo,50\nx,Rome,\n"))
    # Row 1 is encoded as (1, −0.5, 0.75, −0.25), and row 2 as zeros.
    logits = np.tanh([[1, 1.75], [0, 0.5]]) @ [2, -1] + 0.25
    assert prediction.probabilities[:, 1] == pytest.approx(1 / (1 + np.exp(-logits)))
    assert prediction.labels == ["yes", "no"]
    assert "age (1)" in prediction.notes[0]
    assert "'Rome' in city" in prediction.notes[1]


def test_a_file_from_version_0_1_0_predicts_as_it_did(write):
    """It has the category ?, which now means missing, and a name that looks like data."""
    prediction = load(FORMAT_1.with_name("fitted_by_0.1.0.npz")).predict(write(ROWS_0_1_0))
    np.testing.assert_allclose(prediction.probabilities, EXPECTED_0_1_0, rtol=1e-9)


def test_a_missing_column_is_an_error(write):
    with pytest.raises(InputError, match="no column 'city'"):
        load(FORMAT_1).predict(write("age\n50\n"))


@pytest.mark.parametrize("last", ["Total,40,", "합계,,", ",215,"])
def test_a_row_of_totals_is_not_scored(write, last):
    rows = "name,age,city\n" + "".join(f"n{age},{age},Oslo\n" for age in range(41, 46))
    with pytest.raises(InputError, match=r"line 7.* row of totals"):
        load(FORMAT_1).predict(write(rows + last))
    assert len(load(FORMAT_1).predict(write(rows + "Totalina,216,")).labels) == 6


def test_blank_rows_that_shift_the_output_are_reported(write):
    notes = load(FORMAT_1).predict(write("age,city\n\n50,Oslo\n,\n9,Lima\n\n")).notes
    assert notes == ["Blank rows, which get no prediction: 1, first on line 4"]


def test_a_huge_value_still_gives_probabilities(write):
    prediction = load(FORMAT_1).predict(write("age,city\n1.7e308,Lima\n"))
    assert prediction.probabilities.sum() == pytest.approx(1)


def test_saving_loses_nothing(tmp_path):
    model = load(FORMAT_1)
    model.save(tmp_path / "copy.npz")
    copy = load(tmp_path / "copy.npz")
    assert (copy.target, copy.classes, copy.features) == ("bought", model.classes, model.features)
    np.testing.assert_equal(copy.network.state_dict(), model.network.state_dict())


def test_an_interrupted_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def interrupted(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    path = tmp_path / "model.npz"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(np, "savez_compressed", interrupted)
    with pytest.raises(KeyboardInterrupt):
        load(FORMAT_1).save(path)
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("fields", "arrays", "message"),
    [
        ({"format": 2}, {}, "has format 2, .* Upgrade"),
        ({"magic": "another program"}, {}, "not a model file"),
        ({"classes": ["a", "b", "c"]}, {}, "damaged"),
        ({"classes": ["a"]}, {}, "damaged"),
        ({"classes": [0, 1]}, {}, "damaged"),
        ({"features": [{"name": name, "mean": 0, "scale": 0} for name in "abcd"]}, {}, "damaged"),
        ({}, {"output.bias": [np.nan]}, "damaged"),
        ({}, {"output.bias": np.array([0.25], object)}, "damaged"),  # pickled
    ],
)
def test_an_altered_file_is_refused(tmp_path, fields, arrays, message):
    with np.load(FORMAT_1) as saved:
        header = json.dumps(json.loads(saved["header"].item()) | fields)
        np.savez(tmp_path / "model.npz", **{**saved, "header": header, **arrays})
    with pytest.raises(InputError, match=message):
        load(tmp_path / "model.npz")


def test_a_cut_corrupt_or_foreign_file_is_refused(tmp_path):
    whole, foreign = FORMAT_1.read_bytes(), io.BytesIO()
    np.savez(foreign, weights=[1.0])
    corrupt = whole[:150] + b"\0" * 8 + whole[158:]
    for data in b"", b"a,b\n1,2\n", whole[:-30], corrupt, foreign.getvalue():
        (tmp_path / "model.npz").write_bytes(data)
        with pytest.raises(InputError, match="damaged, or is not a model file"):
            load(tmp_path / "model.npz")


def test_labels_cannot_run_as_formulas():
    labels = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-1", 'a, "b"']
    text = io.StringIO()
    Prediction(labels, np.eye(6), []).write_csv(text)
    header, *rows = csv.reader(io.StringIO(text.getvalue()))
    assert header == ["predicted", *(f"p({label})" for label in labels)]
    assert [row[0] for row in rows] == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "-1", 'a, "b"']


def test_a_semicolon_cannot_start_a_formula():
    text = io.StringIO()
    Prediction(["a;=1+1", "a;b"], np.eye(2), []).write_csv(text)
    assert text.getvalue() == "predicted,p(a;'=1+1),p(a;b)\na;'=1+1,1,0\na;b,0,1\n"
