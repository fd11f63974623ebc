"""Run a learner's code, and report its exceptions and endless loops with their own line."""

import io
import os
import sys
import traceback
import warnings
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from types import FrameType
from typing import Any

LINE_LIMIT = 1_000_000  # a program of a few steps needs some hundreds


class Crash(Exception):
    """The learner's code raised an exception or did not finish. The message says where."""

    place = ""  # their file and line, if it happened in their code


class Endless(BaseException):
    """Stops the learner's code. It is not an Exception, so that their handlers let it pass."""


class Guard:
    """Runs code that is defined in `files`, or beside them, with its printing silenced."""

    def __init__(self, files: Collection[str]) -> None:
        self.folders = {os.path.dirname(file) for file in files}
        self.lines = 0  # of the learner's, in the last run: a measure of work that needs no clock

    def run(self, function: Callable[..., Any], *args: object, limited: bool = True) -> Any:
        """Return `function(*args)`, or raise Crash. Unless `limited`, it may take any time."""
        self.lines, tracer = 0, sys.gettrace()
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                try:
                    if limited:
                        sys.settrace(self._enter)
                    return function(*args)
                finally:
                    sys.settrace(tracer)
        except (Exception, SystemExit, Endless) as error:
            raise self._describe(error) from error

    def _is_theirs(self, file: str) -> bool:
        return file != "<program>" and os.path.dirname(file) in self.folders

    def _enter(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._count if self._is_theirs(frame.f_code.co_filename) else None

    def _count(self, frame: FrameType, event: str, argument: object) -> Any:
        self.lines += 1
        if self.lines > LINE_LIMIT:
            raise Endless(f"still running after {LINE_LIMIT:,} lines. Does a loop never end?")
        return self._count

    def _describe(self, error: BaseException) -> Crash:
        if isinstance(error, SyntaxError):
            *place, message = traceback.format_exception_only(error)
            return Crash((message + "".join(place)).rstrip())
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if self._is_theirs(frame.filename)]
        message = f"{type(error).__name__}: {error}".rstrip(": \n")
        crash = Crash("\n".join([message, *traceback.format_list(theirs[-1:])]).rstrip())
        if theirs:
            crash.place = f"{os.path.basename(theirs[-1].filename)}:{theirs[-1].lineno}"
        return crash
