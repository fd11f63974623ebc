"""The README and every page in docs/: the code runs as shown, and the links lead somewhere."""

import re

import pytest

import tinygrad_edu as tg
from docs import build, op_table, pages
from docs.pages import PAGES, ROOT
from tinygrad_edu import check, jit, study

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: p.relative_to(ROOT).as_posix())

SOURCES = [
    path.as_posix()
    for folder in ("tinygrad_edu", "models", "examples", "benchmarks", "tests", "docs")
    for path in (ROOT / folder).rglob("*.py")
]


def wrong_outputs(page, folder):
    return [
        f"{page.name}:{block.line} shows\n{block.output}\nbut prints\n{printed}"
        for block, printed in pages.run(page, folder)
        if not pages.matches(block.output, printed)
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", pages.prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def defines(source, name):
    pattern = rf"^\s*((def|class) {name}\b|{name}(:.*)? = )"
    return re.search(pattern, source.read_text(encoding="utf-8"), re.MULTILINE) is not None


def broken_references(page):
    for text, target in pages.links(page):
        file, _, anchor = target.partition("#")
        path = page.parent / file if file else page
        # A link such as [`Tensor.backward`](tensor.py) promises that the file defines that name.
        name = re.fullmatch(r"`(?:\w+\.)*(?!py`)(\w+)`", text)
        if (
            not path.exists()
            or (anchor and (path.suffix != ".md" or anchor not in anchors(path)))
            or (name and path.suffix == ".py" and not defines(path, name[1]))
        ):
            yield f"[{text}]({target})"
    for file in re.findall(r"`(?:python |pytest )?([\w/]+\.py)\b", pages.prose(page)):
        if not any(source.endswith("/" + file) for source in SOURCES):
            yield file


@each_page
def test_code_prints_what_the_page_shows(page, tmp_path):
    wrong = wrong_outputs(page, tmp_path)
    assert not wrong, "\n".join(wrong)
    assert all((tmp_path / name).exists() for name in build.own_pictures(page))


@each_page
def test_links_and_named_files_exist(page):
    assert list(broken_references(page)) == []


def test_the_guide_quotes_the_source_as_it_stands_and_all_of_the_engine():
    def lines(code):
        return "\n".join(line.strip() for line in code.splitlines() if line.strip())

    files = {path: path.read_text(encoding="utf-8") for path in ROOT.glob("tinygrad_edu/**/*.py")}
    source = lines("\n".join(files.values()))
    engine = files[ROOT / "tinygrad_edu" / "core" / "engine.py"]
    unquoted = lines(engine[engine.index("class Node") :])
    for quote in (lines(quote) for page in PAGES for quote in pages.quotes(page)):
        assert quote in source
        unquoted = unquoted.replace(quote, "")
    assert not unquoted.strip()


def test_the_op_table_is_current():
    assert op_table.PAGE.read_text(encoding="utf-8") == op_table.markdown(), "python -m docs.build"


def test_the_build_makes_every_picture():
    made = {*build.SCRIPTS, *(name for page in PAGES for name in build.own_pictures(page))}
    assert {path.name for path in build.IMAGES.glob("*.*")} == made


@pytest.mark.parametrize("module", [tg, tg.nn, tg.optim, check, study, jit])
def test_the_api_page_has_every_public_name(module):
    code = " ".join(re.findall(r"`.*?`", pages.prose(ROOT / "docs" / "api.md")))
    assert set(module.__all__) <= set(re.findall(r"\w+", code))


@pytest.mark.parametrize(
    ("after", "right"),
    [
        ("```text\n1 2\n```", True),
        ("\n```text\n1 ...\n```", True),
        ("```text\n1 3\n```", False),
        ("```text\n1\n```", False),
        ("```text\n1.2\n```", False),
        ("Words between.\n```text\n1 2\n```", False),
        ("", False),
    ],
)
def test_a_wrong_or_missing_output_is_noticed(after, right, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n\n```python\nprint(x, 2)\n```\n{after}\n")
    assert (wrong_outputs(page, tmp_path) == []) is right


def test_broken_references_are_noticed(tmp_path):
    (tmp_path / "code.py").write_text("def here(): ...\n")
    right = ["[a](page.md#a-title)", "[`here`](code.py)", "`core/engine.py`"]
    broken = ["[a](gone.md)", "[a](#gone)", "[`gone`](code.py)", "[a](code.py#L1)"]
    page = tmp_path / "page.md"
    page.write_text("\n".join(["# A title", *right, *broken, "`core/gone.py`"]))
    assert list(broken_references(page)) == [*broken, "core/gone.py"]
