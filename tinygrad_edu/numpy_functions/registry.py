"""How a function joins the op table and NumPy's dispatch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.dispatch import NUMPY_NAMES, TENSOR_ONLY, with_numpy_signature
from ..core.functions import F
from ..core.origin import run_as
from ..ops import TABLE
from ..ops.op import Op, Rule

IMPLEMENTED: dict[Any, Callable[..., Any]] = {}  # for the reference page


def primitive(name: str, forward: Callable[..., Any], *vjps: Rule | None, **facts: Any) -> Op:
    """A built-in op. If its forward function is a ufunc, that ufunc now takes Tensors."""
    op = TABLE[name] = Op(name, forward, vjps, **facts)
    if isinstance(forward, np.ufunc):
        NUMPY_NAMES[forward] = op
    return op


def implements(*functions: Any) -> Callable[[F], F]:
    """Call the decorated function when one of these gets a Tensor, under the name that was called.

    It takes NumPy's parameters by their names, and leaves out those that it does not honour. It
    must work on symbols too, so it calls ops, and not the NumPy functions that lead here.
    """

    def register(ours: F) -> F:
        for theirs in functions:
            IMPLEMENTED[theirs] = ours
            TENSOR_ONLY[theirs] = _under_its_name(theirs, ours)
        return ours

    return register


def _under_its_name(theirs: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    # NumPy passes a ufunc's inputs by position, and all else by keyword.
    of_ufunc = isinstance(getattr(theirs, "__self__", theirs), np.ufunc)

    name = theirs.__name__

    def call(*args: Any, **kwargs: Any) -> Any:
        function = with_numpy_signature(theirs, ours) if kwargs or not of_ufunc else ours
        return run_as(name, None, function, args, kwargs)

    return call
