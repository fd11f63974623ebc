"""Check gradients that were written by hand, for functions of plain NumPy arrays."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .judge import judge
from .problem import Problem, numbers
from .report import Report, deliver
from .slope import EPS, Floats


def check_formula(
    f: Callable[..., Any], formula: Any, wrt: Any, *args: Any, raise_on_failure: bool = True
) -> Report:
    """Check that `formula(wrt, *args)` is the gradient of the scalar `f(wrt, *args)`.

    `formula` may also be the gradient itself. `wrt` is an array, or a dict of arrays, in which case
    the gradient is a dict with the same keys.

    >>> check_formula(lambda w: np.sum(w**2), lambda w: 2 * w, [1.0, 2.0])
    right: the gradient matches the numerical one in 2 elements
    """
    __tracebackhide__ = True
    first, *rest = argument_names(f, 1 + len(args))
    keys = list(wrt) if isinstance(wrt, Mapping) else None
    names = [first] if keys is None else [f"{first}[{key!r}]" for key in keys]
    values = [wrt] if keys is None else [wrt[key] for key in keys]
    given = [numbers(value, name) for value, name in zip(values, names, strict=True)]

    def call(function: Callable[..., Any], point: list[Floats]) -> Any:
        packed = point[0] if keys is None else dict(zip(keys, point, strict=True))
        return function(packed, *map(fresh, args))

    def scalar(point: list[Floats]) -> Any:
        result = numbers(call(f, point), "the function's result")
        if result.size != 1:
            raise ValueError(
                f"check_formula needs a scalar result, but got shape {result.shape}: "
                "sum it, or use check_backward"
            )
        return result.reshape(())

    def gradients(_: Floats, point: list[Floats]) -> list[Any]:
        call(f, [x.copy() for x in point])  # the formula may use what f has just cached
        gradient = call(formula, point) if callable(formula) else formula
        if keys is None:
            return [gradient]
        if not isinstance(gradient, Mapping) or set(gradient) != set(keys):
            got = list(gradient) if isinstance(gradient, Mapping) else type(gradient).__name__
            raise ValueError(f"the gradient must be a dict with the keys {keys}, but got {got}")
        return [gradient[key] for key in keys]

    problem = Problem(
        scalar,
        gradients,
        [x.astype(np.float64) for x in given],
        names,
        others=_numeric(rest, args),
        upstream=np.ones(()),
        movable=callable(formula),
    )
    if not callable(formula):  # it was computed from the inputs as given, not from float64 copies
        problem.claim_eps = max([EPS, *(float(np.finfo(x.dtype).eps) for x in given)])
    return deliver(judge(problem), raise_on_failure)


def check_backward(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *inputs: Any,
    raise_on_failure: bool = True,
) -> Report:
    """Check a layer: `backward(upstream, *inputs)` returns each input's gradient, or None to skip.

    >>> x, w = np.ones((2, 3)), np.ones((3, 4))
    >>> check_backward(lambda x, w: x @ w, lambda up, x, w: (up @ w.T, x.T @ up), x, w)
    right: the gradient matches the numerical one in 18 elements
    """
    __tracebackhide__ = True
    names = argument_names(forward, len(inputs))
    values = [fresh(np.asarray(x) if isinstance(x, list) else x) for x in inputs]

    def run_backward(upstream: Floats | None, arguments: list[Any]) -> Sequence[Any]:
        # Forward runs first, as a layer's backward may use what its forward has cached.
        out = numbers(forward(*map(fresh, arguments)), "the result of forward")
        result = backward(np.ones(out.shape) if upstream is None else upstream, *arguments)
        gradients = result if isinstance(result, tuple | list) else [result]
        if len(gradients) != len(inputs):
            raise ValueError(
                f"backward must return one gradient, or None, for each of the {len(inputs)} "
                f"inputs, but returned {len(gradients)}"
            )
        return gradients

    with np.errstate(all="ignore"):
        trial = run_backward(None, [fresh(value) for value in values])
    checked = [i for i, gradient in enumerate(trial) if gradient is not None]

    def arguments(point: list[Floats]) -> list[Any]:
        moved = dict(zip(checked, point, strict=True))
        return [moved[i] if i in moved else fresh(value) for i, value in enumerate(values)]

    def gradients(upstream: Floats, point: list[Floats]) -> list[Any]:
        every = run_backward(upstream, arguments(point))
        return [every[i] for i in checked]

    problem = Problem(
        lambda point: forward(*arguments(point)),
        gradients,
        [numbers(values[i], names[i]).astype(np.float64) for i in checked],
        [names[i] for i in checked],
        others=_numeric(names, values),
    )
    return deliver(judge(problem), raise_on_failure)


def argument_names(f: Callable[..., Any], count: int, skip: int = 0) -> list[str]:
    """What the function itself calls `count` of its arguments, after the first `skip`."""
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:  # some built-in functions have no signature
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[skip + i] if skip + i < len(names) else f"input {i}" for i in range(count)]


def fresh(value: Any) -> Any:
    """A copy of an array, in float64 if it holds floats, that the user's code may write to."""
    if isinstance(value, np.ndarray | np.floating):
        return value.astype(np.float64 if value.dtype.kind == "f" else value.dtype)
    return value


def _numeric(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in zip(names, values, strict=True)
        if isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "iuf"
    }
