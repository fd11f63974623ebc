"""A gradient checker with no tolerance to tune, which says what is wrong.

`gradcheck`, `check_formula` and `check_backward` each state a `Problem`. `search` chooses lines
through its point, `finding` compares the claim with the `slope` along each, and `ties` looks at
equal elements together. `judge` gives the verdict, and `diagnosis` and `culprit` the reason.
"""

from typing import TYPE_CHECKING, Any

from .gradcheck import gradcheck
from .handwritten import check_backward, check_formula
from .report import CheckFailed, Report

if TYPE_CHECKING:
    from .engines import check_engine

__all__ = ["CheckFailed", "Report", "check_backward", "check_engine", "check_formula", "gradcheck"]

if not TYPE_CHECKING:  # so that a misspelt name is still an error to a type checker

    def __getattr__(name: str) -> Any:
        """Load `check_engine` when it is first used."""
        if name != "check_engine":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .engines import check_engine

        return check_engine
