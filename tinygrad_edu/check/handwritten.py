"""Check gradients that were written by hand, for functions of plain NumPy arrays."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..nested import array_children, map_leaves
from .arguments import argument_names, as_floats, fresh, named_leaves, numeric
from .options import Options
from .problem import Problem
from .report import Report, deliver, leaving_out
from .slope import Floats


def check_formula(
    f: Callable[..., Any],
    formula: Any,
    wrt: Any,
    *args: Any,
    bounds: Any = None,
    symmetric: bool = False,
    rtol: float = 0.0,
    max_calls: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check that `formula(wrt, *args)` is the gradient of `f(wrt, *args)`, or its Jacobian.

    `formula` may also be the gradient itself, or True if `f` returns (value, gradient). `wrt` is an
    array or a nested container of arrays, and the gradient has the same structure. If `f` returns
    an array, the formula is its Jacobian, of shape `result.shape + wrt.shape`.

    `f` is never called outside `bounds`, nor more than `max_calls` times. With `symmetric`, a
    symmetric matrix stays so. `rtol` is how far `f` can be trusted, if it comes from a solver.

    >>> check_formula(lambda w: np.sum(w**2), lambda w: 2 * w, [1.0, 2.0])
    right: the gradient matches the numerical one in 2 elements (checked: your formula)
    """
    __tracebackhide__ = True
    options = Options(bounds, symmetric, rtol, max_calls)
    first, *rest = argument_names(f, 1 + len(args))
    wrt = dict(wrt) if isinstance(wrt, Mapping) and not isinstance(wrt, dict) else wrt
    leaves, rebuild = named_leaves([first], [wrt])
    given = [as_floats(leaf, name) for name, leaf in leaves.items()]
    counted = options.budget.counted(f)

    def call(function: Callable[..., Any], point: list[Floats]) -> Any:
        return function(*rebuild(point), *map(fresh, args))

    def evaluate(point: list[Floats]) -> tuple[Any, Any]:
        result = call(counted, point)
        pair = isinstance(result, tuple | list) and len(result) == 2
        if formula is True and not pair:
            raise TypeError("with formula=True, the function must return (value, gradient)")
        if formula is not True and pair and np.isscalar(result[0]) and np.iterable(result[1]):
            raise TypeError("if the function returns (value, gradient), pass True as the formula")
        return (result[0], result[1]) if formula is True else (result, formula)

    def gradients(_: Floats, point: list[Floats]) -> list[Any]:
        value, gradient = evaluate([x.copy() for x in point])  # the formula may use what f caches
        parts = _aligned(wrt, call(formula, point) if callable(formula) else gradient, first)
        if np.size(value) != 1:
            return parts
        # A result of shape (1,) may have its gradient given as a Jacobian of one row.
        claims = [
            as_floats(part, f"the gradient for {name}")
            for part, name in zip(parts, leaves, strict=True)
        ]
        return [
            claim.reshape(x.shape) if claim.shape == np.shape(value) + x.shape else claim
            for claim, x in zip(claims, point, strict=True)
        ]

    problem = Problem(
        lambda point: evaluate(point)[0],
        gradients,
        [x.astype(np.float64) for x in given],
        list(leaves),
        others=numeric(named_leaves(rest, args)[0]),
        whole=True,
        movable=callable(formula) or formula is True,
    )
    if not problem.movable:  # it was computed from the inputs as given, not from float64 copies
        problem.allow_for_rounding_to(x.dtype for x in given)
    return deliver(options.run("your formula", lambda: options.judge(problem)), raise_on_failure)


def check_backward(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *inputs: Any,
    bounds: Any = None,
    symmetric: bool = False,
    rtol: float = 0.0,
    max_calls: int | None = None,
    raise_on_failure: bool = True,
) -> Report:
    """Check a layer: `backward(upstream, *inputs)` returns each input's gradient, or None to skip.

    If `forward` returns (out, cache), it is `backward(upstream, cache)`; and a layer that keeps its
    own cache may have `backward(upstream)`. The options are those of `check_formula`.

    >>> x, w = np.ones((2, 3)), np.ones((3, 4))
    >>> check_backward(lambda x, w: x @ w, lambda up, x, w: (up @ w.T, x.T @ up), x, w)
    right: the gradient matches the numerical one in 18 elements (checked: your backward)
    """
    __tracebackhide__ = True
    options = Options(bounds, symmetric, rtol, max_calls)
    names = argument_names(forward, len(inputs))
    layer = _Layer(options.budget.counted(forward), backward, names)
    report = options.run("your backward", lambda: _check_layer(layer, inputs, options))
    return deliver(report, raise_on_failure)


def _check_layer(layer: "_Layer", inputs: Sequence[Any], options: Options) -> Report:
    values = [np.asarray(x) if isinstance(x, list) and not array_children(x) else x for x in inputs]
    leaves, rebuild = named_leaves(layer.names, values)
    with np.errstate(all="ignore"):
        given = layer.gradients(None, rebuild(map(fresh, leaves.values())))
    trial = dict(zip(leaves, given, strict=True))
    checked = [name for name, gradient in trial.items() if gradient is not None]

    def arguments(point: list[Floats]) -> Any:
        moved = dict(zip(checked, point, strict=True))
        return rebuild(moved[name] if name in moved else fresh(x) for name, x in leaves.items())

    def gradients(upstream: Floats, point: list[Floats]) -> list[Any]:
        every = dict(zip(leaves, layer.gradients(upstream, arguments(point)), strict=True))
        return [every[name] for name in checked]

    point = [as_floats(leaves[name], name).astype(np.float64) for name in checked]
    problem = Problem(lambda point: layer.output(arguments(point)), gradients, point, checked)
    problem.others = numeric(leaves)
    report = options.judge(problem)
    skipped = []
    for name, value in zip(layer.names, values, strict=True):
        own = named_leaves([name], [value])[0]
        left = [leaf for leaf in own if leaf not in checked]
        # If all of an argument was skipped, as a dict of settings is, name it and not each entry.
        skipped += left if len(left) < len(own) else [name]
    return leaving_out(report, skipped)


class _Layer:
    """A forward and a backward function, in any of the ways that people pair them."""

    def __init__(
        self, forward: Callable[..., Any], backward: Callable[..., Any], names: list[str]
    ) -> None:
        self.forward, self.backward, self.names = forward, backward, names

    def output(self, arguments: list[Any]) -> Any:
        outputs, _ = self._run(arguments)
        return outputs[0] if len(outputs) == 1 else np.concatenate(outputs, axis=None)

    def gradients(self, upstream: Floats | None, arguments: list[Any]) -> list[Any]:
        """The gradient of each leaf of the arguments, or None. By default, upstream is ones."""
        given = map_leaves(fresh, arguments, array_children)  # forward may add to a dict
        # Forward runs first, as a layer's backward may use what its forward has cached.
        outputs, cache = self._run([fresh(x) for x in arguments])
        ends = np.cumsum([out.size for out in outputs])
        parts = np.split(np.ones(ends[-1]) if upstream is None else upstream.ravel(), ends[:-1])
        upstreams = [part.reshape(out.shape) for part, out in zip(parts, outputs, strict=True)]
        rest = cache or (arguments if self._takes(1 + len(arguments)) or not self._takes(1) else [])
        result = self.backward(*upstreams, *rest)

        listed = isinstance(result, tuple | list)
        if listed and len(arguments) == 1 and array_children(arguments[0]) is not None:
            listed = len(result) == 1 and array_children(result[0]) is not None
        gradients = list(result) if listed else [result]
        # backward may leave out the gradients of its last arguments, if those hold no floats.
        forgotten = [x for x in arguments[len(gradients) :] if _holds_floats(x)]
        if len(gradients) > len(arguments) or forgotten:
            raise ValueError(
                f"backward must return one gradient, or None, for each of the {len(arguments)} "
                f"inputs, but returned {len(gradients)}"
            )
        gradients += [None] * (len(arguments) - len(gradients))
        triples = zip(given, gradients, self.names, strict=True)
        return [part for triple in triples for part in _aligned(*triple, gaps=True)]

    def _run(self, arguments: list[Any]) -> tuple[list[Floats], list[Any]]:
        """The outputs of forward; and its cache in a list, which is empty if there is none."""
        result = self.forward(*arguments)
        cached = isinstance(result, tuple) and len(result) > 1 and self._takes(len(result))
        outputs, cache = (result[:-1], [result[-1]]) if cached else ([result], [])
        return [as_floats(out, "the result of forward") for out in outputs], cache

    def _takes(self, count: int) -> bool:
        """Whether backward can be called with so many arguments."""
        try:
            inspect.signature(self.backward).bind(*range(count))
        except TypeError:
            return False
        except ValueError:  # some built-in functions have no signature
            pass
        return True


def _holds_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _aligned(tree: Any, gradient: Any, name: str, gaps: bool = False) -> list[Any]:
    """The part of `gradient` for each leaf of `tree`. With `gaps`, a dict may lack some keys."""
    items = array_children(tree)
    if items is None:
        return [gradient]
    if gradient is None:
        parts = [None] * len(items)
    elif isinstance(tree, dict):
        if gaps and isinstance(gradient, Mapping):
            gradient = dict.fromkeys(tree) | dict(gradient)
        if not isinstance(gradient, Mapping) or set(gradient) != set(tree):
            got = list(gradient) if isinstance(gradient, Mapping) else type(gradient).__name__
            raise ValueError(
                f"the gradient for {name} must be a dict with the keys {list(tree)}, but got {got}"
            )
        parts = [gradient[key] for key in tree]
    else:
        parts = list(gradient) if np.iterable(gradient) and not isinstance(gradient, dict) else []
        if len(parts) != len(items):
            raise ValueError(
                f"the gradient for {name} must be a sequence of {len(items)}, as it is"
            )
    pairs = zip(items.items(), parts, strict=True)
    return [
        leaf for (key, x), part in pairs for leaf in _aligned(x, part, f"{name}[{key!r}]", gaps)
    ]
