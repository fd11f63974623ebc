import re
import unicodedata

import numpy as np
import pytest

from tinygrad_edu.models.tabular import InputError, reader
from tinygrad_edu.models.tabular.reader import read_table

CLEAN = "größe,도시,y\n1.5,서울,0\n2,São Paulo,1\n,서울,1\n"


def each_line(change):
    return "".join(change(n, line) + "\n" for n, line in enumerate(CLEAN.splitlines()))


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "quotes": each_line(lambda n, line: '"' + line.replace(",", '","') + '"'),
    "spaces": each_line(lambda n, line: " " + line.replace(",", " , ") + " "),
    "spaced quotes": each_line(lambda n, line: ' "' + line.replace(",", '" , "') + '" '),
    "capitals": each_line(lambda n, line: line if n else line.upper()),
    "blank rows": "\n" + CLEAN.replace("\n", "\n \n,,\n"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": each_line(lambda n, line: line + "," * bool(n)),
    "trailing separator in header": each_line(lambda n, line: line + "," * (not n)),
    "pandas index": each_line(lambda n, line: f"{n or ''},{line}"),
    "pandas index, saved again": each_line(lambda n, line: f"{n or 'Unnamed: 0'},{line}"),
    "R write.csv": each_line(lambda n, line: f'"{n or ""}",{line}'),
    "R write.table": each_line(lambda n, line: f'"{n}",{line}' if n else line),
    "NA": CLEAN.replace("\n,", "\nNA,"),
    "decomposed Unicode": unicodedata.normalize("NFD", CLEAN),
    "1.0 and 0.0": CLEAN.replace(",0\n", ",0.0\n").replace(",1\n", ",1.0\n", 1),
    "yes and no": CLEAN.replace(",0\n", ",No\n").replace(",1\n", ",YES\n", 1).replace(",1", ",yes"),
    "True and False": CLEAN.replace(",0\n", ",False\n").replace(",1\n", ",True\n"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, text):
    table = read_table(write(text))
    assert len(table.columns) == 3
    np.testing.assert_array_equal(table["größe"].numbers(), [1.5, 2, np.nan])
    labels, codes = table["도시"].labels
    assert [labels[code] for code in codes] == ["서울", "São Paulo", "서울"]
    assert table["y"].labels[1].tolist() == table["y"].numbers().tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("\n,,\n", "the file is empty"),
        ("a,b\n", "header but no rows"),
        ("a,b,A \n1,2,3\n", "columns 1 and 3 have the duplicate name"),
        ("a,b\n1,2\n\n3\n", "line 4, column 2: the row has too few"),
        ("a,b,\n1,2,\n3,\n", "line 3, column 2: the row has too few"),
        ("a,b\n1,2\n3,4,5\n", "line 3, column 3: the row has 3 cells"),
        ("id,a\n1,2,5\n2,3,5\n", "decimal comma"),
        ("Sales\n\na;b\n1;2\n", "title"),
        ("Sales\nSaved on Monday\na,b\n1,2\n", "title"),
        ("Sales,\na,b\n1,2\n", "title"),
        ("Sales,2024\na,b\n1,2\n", "title"),
        ("a,,b\n1,2,3\n", "column 2 has values but no name"),
        ("a,b\nkg,cm\n1,2\n", "row of units"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote is unclosed"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "line 2: a quote is unclosed"),
        ('a,b\n1,"x\ny"\nten,z\n', "line 4, column 'a': 'ten' is not a number"),
        ("a\n1\n#DIV/0!\n", "line 3, column 'a': '#DIV/0!' is not a number"),
        ("a\n1\n1_000\n", "'1_000' is not a number"),
        ("a\n1\n-inf\n", "line 3, column 'a': '-inf' is infinite"),
        ("a\n1\n1e999\n", "is infinite"),
        ("a;b\n3,61;1\n", "decimal comma"),
        ('a\n"1,200"\n', "thousands separator"),
        (
            "a\n950\n1.200\n12.500\n",
            "line 3, column 'a': '1.200' may have a point as its thousands",
        ),
        ("aa,b\n1,2\n", "Did you mean 'aa'?"),
        ("x,y\n1,2\n", "The columns are 'x', 'y'"),
    ],
)
def test_a_faulty_or_ambiguous_file_gets_a_message_with_the_cause(write, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_table(write(text))["a"].numbers()


def test_three_decimals_are_not_mistaken_for_thousands(write):
    table = read_table(write(a=["950", "1.200", "0.125"], b=["950.000", "1.200", "12.500"]))
    assert table["a"].numbers().tolist() == [950, 1.2, 0.125]
    assert table["b"].numbers().tolist() == [950, 1.2, 12.5]


def test_separators_inside_names_and_values_do_not_decide_the_separator(write):
    table = read_table(write("size, in cm;note\n1;a, b, c\n2;d\n"))
    assert table["size, in cm"].numbers().tolist() == [1, 2]


@pytest.mark.parametrize("encoding", ["cp949", "utf-16", "utf-16-le"])
def test_another_encoding_is_suggested_and_then_read(write, encoding):
    path = write("도시,y\n서울,1\n", encoding=encoding)
    with pytest.raises(InputError, match="--encoding"):
        read_table(path)
    assert read_table(path, encoding)["도시"].labels[0] == ["서울"]
    with pytest.raises(InputError, match="not a known text encoding"):
        read_table(path, "klingon")


def test_rows_keep_their_order_and_lines_across_chunks(write):
    table = read_table(write(a=range(25_000)))
    np.testing.assert_array_equal(table["a"].numbers(), table.lines - 2)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_a_file_over_a_limit_is_refused(write, monkeypatch, limit):
    monkeypatch.setattr(reader, limit, 11)
    with pytest.raises(InputError, match="limit of 11"):
        read_table(write(CLEAN))
