"""Where a node was made: the user's line, and the modules and functions that were running."""

import functools
import linecache
import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType
from typing import Any, NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

Site = tuple[str, int]  # a file and a line
# These two are made for every call and every op, so they are plain tuples.
_Running = tuple[Any, ...] | None  # the fields of a Call after its key, then the call around it
Origin = tuple[CodeType, int, _Running]  # the user's code, the offset of its instruction, the calls

_running: ContextVar[_Running] = ContextVar("running", default=None)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Call(NamedTuple):
    """One call of a module or a composite function."""

    key: int  # equal for the nodes that this very call made, for as long as they live
    name: str  # the module's class, or the function: "Linear", "var"
    path: str | None  # a module's place in its model, "" for the model itself; None for a function
    code: CodeType  # the user's code that led to the call, and the offset of its instruction
    offset: int
    # A function with its args and kwargs. None for a module, which may hold the node in turn.
    arguments: tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]] | None


@functools.cache
def is_library(file: str) -> bool:
    """Whether a source file is NumPy's or ours. The example models count as the user's."""
    ours = file.startswith(_PACKAGE) and not file.startswith(f"{_PACKAGE}models{os.sep}")
    return ours or file.startswith(os.path.dirname(np.__file__) + os.sep)


def find_origin() -> Origin:
    """The place of the nearest caller outside this package and NumPy."""
    frame, running = sys._getframe(2), _running.get()
    while is_library((code := frame.f_code).co_filename):
        if code is run_as.__code__ and running:  # run_as has already found the caller
            return running[2], running[3], running
        if (caller := frame.f_back) is None:
            break
        frame = caller
    return code, frame.f_lasti, running


def run_as(name: str, path: str | None, f: Callable[..., T], args: Any, kwargs: Any) -> T:
    """f(*args, **kwargs), with every node that it makes marked as part of one Call."""
    code, offset, outer = find_origin()
    arguments = (f, args, kwargs) if path is None else None
    token = _running.set((name, path, code, offset, arguments, outer))
    try:
        return f(*args, **kwargs)
    finally:
        _running.reset(token)


def in_a_call() -> bool:
    """Whether a module or a composite function is running."""
    return _running.get() is not None


def calls_of(origin: Origin | None) -> list[Call]:
    """The calls that were running, outermost first."""
    calls, running = [], origin[2] if origin else None
    while running:
        calls.append(Call(id(running), *running[:-1]))
        running = running[-1]
    return calls[::-1]


def site_of(origin: Origin | None) -> Site | None:
    """The user's file and line."""
    if origin is None:
        return None
    code, offset, _ = origin
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return code.co_filename, next(lines, None) or code.co_firstlineno


def file_and_line(site: Site) -> str:
    """A site in short, as "train.py:12"."""
    # Jupyter names a cell's file with a number, which would tell the user nothing.
    file = "cell" if "ipykernel_" in site[0] else os.path.basename(site[0])
    return f"{file}:{site[1]}"


def describe_site(site: Site | None) -> str:
    """A site with its code, if that can be read."""
    if site is None:
        return "an unknown line"
    code = linecache.getline(*site).strip()
    return file_and_line(site) + (f" ({code})" if code else "")
