"""Count the calls of the user's function: to stop at `max_calls`, and to show progress."""

import numbers
import sys
import time
from collections.abc import Callable
from typing import Any

PATIENCE = 1.0  # seconds before a check shows its progress


class OutOfCalls(BaseException):
    """`max_calls` is used up. It is no Exception, as those mean that a step left f's domain."""

    def __init__(self, limit: int) -> None:
        super().__init__(f"the check stopped at max_calls={limit}")


class Budget:
    """The calls that one check has made. Leaving its `with` block lifts the limit, for plots."""

    def __init__(self, limit: int | None) -> None:
        if limit is not None and not (isinstance(limit, numbers.Real) and limit >= 1):
            raise ValueError(f"max_calls must be a number from 1 up, not {limit!r}")
        self.limit, self.calls = limit, 0
        self._started = time.monotonic()
        self._next = PATIENCE if sys.stderr and sys.stderr.isatty() else float("inf")
        self._shown = ""

    def counted(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f`, with each call counted."""

        def call(*args: Any) -> Any:
            if self.limit is not None and self.calls >= self.limit:
                raise OutOfCalls(self.limit)
            self.calls += 1
            if (seconds := time.monotonic() - self._started) >= self._next:
                self._next = seconds + 0.2
                self._shown = f"checking the gradient: {self.calls:,} calls in {seconds:.0f} s"
                print(f"\r{self._shown}", end="", file=sys.stderr, flush=True)
            return f(*args)

        return call

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        self.limit, self._next = None, float("inf")
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)
