"""Find the manual's pages and run their code, for the tests and for docs/build.py.

The `python` blocks of a page share one namespace. A `text` block directly after one is its exact
printed output, in which `...` stands for anything. A block with none after it must print nothing.
"""

import contextlib
import io
import re
import sys
import types
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")])]

FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\[([^\[\]]*)\]\(([^()\s]+)\)")


class Block(NamedTuple):
    line: int  # of the opening fence
    code: str
    output: str


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        if fence[1] == "python":
            after = FENCE.match(text[fence.end() :].lstrip("\n"))
            output = after[2] if after and after[1] == "text" else ""
            yield Block(text.count("\n", 0, fence.start()) + 1, fence[2], output)


def quotes(page):
    """The `py` blocks, which are not run: they quote the source."""
    return [code for kind, code in FENCE.findall(page.read_text(encoding="utf-8")) if kind == "py"]


def prose(page):
    """The page without its code blocks."""
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def links(page):
    """The (text, target) of each link and picture that points into the project."""
    return [link for link in LINK.findall(prose(page)) if "://" not in link[1]]


def run(page, folder):
    """Run the page's code in `folder`. Return each block with what it printed."""
    module = sys.modules["page"] = types.ModuleType("page")
    results = []
    try:
        for block in blocks(page):
            # Padded, so that a traceback or an explanation points at the right line of the page.
            code = compile("\n" * block.line + block.code, str(page), "exec")
            with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, vars(module))
            results.append((block, printed.getvalue()))
    finally:
        del sys.modules["page"]
    return results


def matches(expected, printed):
    """Compare outputs, ignoring only the spaces that end a line and the blank lines at the end."""
    expected, printed = (re.sub(r" +\n", "\n", text).rstrip() for text in (expected, printed))
    pattern = ".*?".join(map(re.escape, expected.split("...")))
    return re.fullmatch(pattern, printed, re.DOTALL) is not None
