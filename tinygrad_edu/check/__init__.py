"""A gradient checker with no tolerance to tune, which says what is wrong.

Three doors lead to one checker. Each states a `Problem`; `search` compares the claimed gradient
with what `slope` measures; `ties` looks at equal elements together; `judge` gives the verdict, and
`diagnosis` and `culprit` the reason.
"""

from .formulas import check_backward, check_formula
from .gradcheck import gradcheck
from .report import CheckFailed, Report

__all__ = ["CheckFailed", "Report", "check_backward", "check_formula", "gradcheck"]
