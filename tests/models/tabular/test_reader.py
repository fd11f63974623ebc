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
    "full-width digits": CLEAN.replace("1.5", "１．５"),
    "question mark": CLEAN.replace("\n,", "\n?,"),
    "title": "Sales\n\n" + CLEAN,
    "title with commas": "Sales, north, east, and west\nSaved on Monday, 3 May\n" + CLEAN,
    "title padded by a spreadsheet": "Sales,,\n2024,,\n,,\n" + CLEAN,
    "title as wide as the table": "Sales,2024,final\n" + CLEAN,
    "notes that name a column": "y\nTarget:,y\n" + CLEAN,
    "comments": '# 5" disks; see the notes\n#\n' + CLEAN,
    "sep line": "sep=;\r\n" + CLEAN.replace(",", ";"),
    "unusual sep line": '\ufeff"sep=^"\nSales\n' + CLEAN.replace(",", "^"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"'),
    "1,0 and 0,0": CLEAN.replace(",", ";").replace(".", ",").replace(";1\n", ";1,0\n", 1),
    "decomposed Unicode": unicodedata.normalize("NFD", CLEAN),
    "1.0 and 0.0": CLEAN.replace(",0\n", ",0.0\n").replace(",1\n", ",1.0\n", 1),
    "yes and no": CLEAN.replace(",0\n", ",No\n").replace(",1\n", ",YES\n", 1).replace(",1", ",yes"),
    "True and False": CLEAN.replace(",0\n", ",False\n").replace(",1\n", ",True\n"),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(write, text):
    table = read_table(write(text), wanted=["y"])
    assert len(table) == 3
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
        ("a,,b\n1,2,3\n", "column 2 has values but no name"),
        ("a,b\nkg,cm\n1,2\n", "row of units"),
        ('a,b\n1,"x\n2,y\n', "line 2: a quote is unclosed"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "line 2: a quote is unclosed"),
        ('a,b\n1,"x\ny"\nten,z\n', "line 4, column 'a': 'ten' is not a number"),
        ("a\n1\n#DIV/0!\n", "line 3, column 'a': '#DIV/0!' is not a number"),
        ("a\n1\n1_000\n", "'1_000' is not a number"),
        ("a\n1\n-inf\n", "line 3, column 'a': '-inf' is infinite"),
        ("a\n1\n1e999\n", "is infinite"),
        ("a;b\n3,61;1\n1,5;1\n2.5;1\n", "line 4, column 'a': '2.5' does not fit the column's"),
        ("a;b\n3,61;1\nx;1\n1,5;1\n", "line 3, column 'a': 'x' is not a number"),
        ("a\n$12\n", "has a symbol"),
        ('a\n"1,234"\n', "'1,234' may mean 1234 (--decimal point) or 1.234 (--decimal comma)"),
        ("a;b;c\n1,234;0.5;0,5\n", "'1,234' may mean"),
        ("a\n950\n1.200\n12.500\n", "line 3, column 'a': '1.200' may mean 1.2 (--decimal point)"),
        ("a,b\n950,0.5\n1.200,1\n", "'1.200' may mean"),
        ('"a,b\n1,2\n', "line 1: a quote is unclosed"),
        ('a,b\n1,"x"y\n', "line 2: a quote is unclosed or out of place"),
        ("6.2,2.9\n5.1,3\n", "Line 1 is read as data, so the columns are named 1 to 2"),
        ("a,b\n" + "1,x\n" * 30 + "a,b\n2,y\n", "line 32, column 'a': 'a' is not a number"),
        ("aa,b\n1,2\n", "Did you mean 'aa'?"),
        ("x,y\n1,2\n", "The columns are 'x', 'y'"),
    ],
)
def test_a_faulty_or_ambiguous_file_gets_a_message_with_the_cause(write, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read_table(write(text))["a"].numbers()


@pytest.mark.parametrize("before", [1, 600])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1," + "x" * 131_073, "a cell is over the limit of 131,072 characters"),
        ("1", "too few cells"),
        ('1,"x\n2,"y', "quote"),
        ("ten,x", "'ten' is not a number"),
    ],
    ids=["long", "short", "quote", "word"],
)
def test_an_error_gives_its_line_however_far_down(write, before, row, message):
    text = "Title\r\n\r\na,b\r\n" + "1,x\r\n" * before + f"\r\n{row}\r\n" + "2,x\r\n" * 5
    with pytest.raises(InputError, match=f"line {before + 5}[:,].*{message}"):
        read_table(write(text))["a"].numbers()


@pytest.mark.parametrize(
    ("text", "decimal", "values"),
    [
        ("a;b\n1,234;1\n12;1", "point", [1234, 12]),
        ("a;b\n1,234;1\n12;1", "comma", [1.234, 12]),
        ("a;b\n1,234;0,5\n12;1", None, [1.234, 12]),
        ("a;b\n1,234;0.5\n12;1", None, [1234, 12]),
        ("a;b\n1.234;0,5\n12;1", None, [1234, 12]),
        ("a;b\n1.25;0,5\n12;1", None, [1.25, 12]),
        ("a;b\n1.234,5;1\n-1,5e3;1", None, [1234.5, -1500]),
        ("a;b\n1,234,567;1\n1 200;1", None, [1234567, 1200]),
        ("a;b\n950;1\n1.200;1", "point", [950, 1.2]),
        ("a;b\n" + "1,234;1\n" * 300 + "0,5;1", None, [1.234] * 300 + [0.5]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_decimal_mark_is_as_stated_or_as_the_file_proves(write, text, decimal, values):
    assert read_table(write(text), decimal=decimal)["a"].numbers().tolist() == values


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("6.2,2.9,4.3,red\n5,3,1.5,blue\n", 2),
        ("6.2,2.9,4.3\n", 1),
        ("6,2;2,9;red\n5,1;3,5;blue\n", 2),
        ("1,1,0\n0,1,1\n", 2),
        ("?,,Ann,7\n1,2,Bo,8\n3,4,Cy,9\n", 3),
        ("7,,,\n1,2,3,4\n5,6,7,9\n", 3),
        ("p,x,s\ne,x,y\np,b,s\n", 3),
        ("2024-01-31,Ann\n2024-02-01,Bo\n", 2),
        ("Measured in May\n6.2,2.9,red\n5,3,blue\n", 2),
    ],
)
def test_a_first_row_that_is_plainly_data_is_data(write, text, rows):
    table = read_table(write(text), wanted=["red"])
    assert len(table) == rows
    assert list(table.columns) == ["1", "2", "3", "4"][: len(table.columns)]
    assert "No header: every row is data" in table.notes([])[-1]


@pytest.mark.parametrize("top", ["0,1,2", "2019,2020,y", "size,7,y", ",1.5,2.5"])
def test_a_first_row_that_could_be_either_needs_the_option(write, top):
    path = write(f"{top}\n5,3.5,1\n4,2.5,0\n")
    with pytest.raises(InputError, match=r"line 1 could be .* --header yes or --header no"):
        read_table(path)
    assert len(read_table(path, header=True)) == 2
    assert len(read_table(path, header=False)) == 3
    if top.endswith("y"):  # to ask for a name settles it too
        assert len(read_table(path, wanted=["y"])) == 2


def test_a_sparse_first_row_is_not_dropped_as_a_title(write):
    path = write("Ann,,\nBo,1.5,0\nCy,2.5,1\nDi,3.5,1\n")
    with pytest.raises(InputError, match="--header no"):
        read_table(path)
    assert len(read_table(path, header=False)) == 4
    assert len(read_table(write("Sales,,\n7,1.5,0\n3,2.5,1\n"))) == 2


@pytest.mark.parametrize("text", [",a\n1,5\n2,6\n", "a,y\n5,y\n6,n\n", "a,b\nx,u\nx,v\n"])
def test_an_unusual_header_is_still_a_header(write, text):
    assert len(read_table(write(text))["a"].lines) == 2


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


def test_bad_bytes_far_down_are_refused(write):
    with pytest.raises(InputError, match="--encoding"):
        read_table(write("a,b\n" + "1,x\n" * 9_000 + "2,é\n", encoding="cp1252"))


@pytest.mark.parametrize("form", ["{}", '"{}" '], ids=["regular", "irregular"])
def test_rows_keep_their_order_and_lines(write, form):
    table = read_table(write(a=[form.format(n) for n in range(2_500)]))
    np.testing.assert_array_equal(table["a"].numbers(), table.lines - 2)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_CELLS"])
def test_a_file_over_a_limit_is_refused(write, monkeypatch, limit):
    monkeypatch.setattr(reader, limit, 8)
    with pytest.raises(InputError, match="limit of 8"):
        read_table(write(CLEAN))
