"""Numbers and names as text of a known width."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

COLUMNS = 100
FEW = 12  # an array of up to this many elements shows them all


def number(x: Any, digits: int = 4) -> str:
    """A number to so many significant digits, with no padding in its exponent."""
    if isinstance(x, int | np.integer | np.bool_):
        return str(x)
    text = f"{x + 0:.{digits}g}"  # adding 0 turns -0 into 0
    if "e+" in text and abs(float(x)) < 1e6:
        return f"{x:.0f}"
    return re.sub(r"e\+?(-?)0*", r"e\1", text)


def numbers(values: Any, digits: int = 4) -> str:
    """The elements of a small array, or the shape and range of a large one.

    >>> numbers(np.array([1 / 3, 2e-9]))
    '[0.3333, 2e-9]'
    >>> numbers(np.append(np.arange(99), np.nan))
    'shape (100,), from 0 to 98, 1 nan'
    """
    values = np.asarray(values)
    if 0 < values.size <= FEW:
        return listed(values, digits)
    return f"shape {values.shape}, {span(values, 'from {} to {}', 4)}"


def rounded(values: Any, digits: int) -> Any:
    """What a reader would take the printed elements to be."""
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return values
    return np.array([float(number(x, digits)) for x in values.flat]).reshape(values.shape)


def listed(values: Any, digits: int) -> str:
    """Every element, in nested brackets."""
    if values.ndim == 0:
        return number(values[()], digits)
    return f"[{', '.join(listed(row, digits) for row in values)}]"


def span(values: Any, form: str, digits: int) -> str:
    """The least and greatest finite elements in `form`, then a count of those that are not."""
    finite, parts = values[np.isfinite(values)], []
    if finite.size:
        low, high = finite.min(), finite.max()
        if low != high:
            parts.append(form.format(number(low, digits), number(high, digits)))
        else:
            parts.append(("all " if finite.size == values.size else "") + number(low, digits))
    odd = {"nan": np.isnan(values), "inf": values == np.inf, "-inf": values == -np.inf}
    parts += [f"{found.sum():,} {kind}" for kind, found in odd.items() if found.any()]
    return ", ".join(parts) or "empty"


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"


def escape(character: str) -> str:
    return character.encode("unicode_escape").decode()


def printable(text: str) -> str:
    """Line breaks, terminal codes and the like, written as Python's escapes."""
    return (
        text if text.isprintable() else "".join(c if c.isprintable() else escape(c) for c in text)
    )


def term(name: str) -> str:
    """A name as part of a formula. One such as `a + b` must not read as a sum."""
    whole = re.fullmatch(
        r"(?![\d.]+$)[\w.…]+(#\d+)?|\([^()]+\)", name.replace(".*", "").removeprefix("*")
    )
    return printable(name if whole else f"`{name}`")


def width(text: str) -> int:
    """How many columns the text takes: Korean, for one, takes two for each character."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def shorten(text: str, characters: int, gap: str = "…") -> str:
    """The text, with `gap` in place of its middle if it is longer than this."""
    head = (characters - len(gap)) // 3
    tail = characters - len(gap) - head
    return text if len(text) <= characters else text[:head] + gap + text[-tail:]


def wrap(text: str, head: str = "") -> str:
    """`head`, then the text in lines that fit, each indented as far as the first."""
    room = COLUMNS - len(head)
    lines = [""]
    for word in re.findall(rf" *\S{{1,{room // 2}}}", text):  # so that even a wide word fits
        if width(lines[-1] + word) <= room:
            lines[-1] += word
        else:
            lines.append(word.lstrip())
    return head + ("\n" + " " * len(head)).join(lines)


def table(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(wrap(text, f"  {label:<10}") for label, text in rows)
