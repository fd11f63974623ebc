"""Tensor: an array that records the ops applied to it, so that `backward()` can retrace them."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ..ops.op import Op, Recorder
from ..ops.predicates import all_finite
from ..ops.shortcuts import QUIET
from ..ops.structure import VIEWS
from .blame import GradientError, blame_gradient, blame_value, call_site, describe
from .coerce import PYTHON_NUMBERS, freeze, snapshot, snapshot_params, writable
from .graph import Node, Pull, apply_rule, topological_order
from .selection import selected_gradients
from .spelling import unknown_keyword
from .storage import Storage, check_unchanged, recording, values_of


class Tensor(Storage):
    """An array that can be differentiated.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    array([2., 4.])
    """

    __slots__ = ("__weakref__", "_grad", "_retains_grad", "frozen", "path")

    def __init__(
        self, data: Any, requires_grad: bool = False, dtype: Any = None, name: str | None = None
    ) -> None:
        values = snapshot(data._leave_graph() if isinstance(data, Tensor) else data, dtype)
        if requires_grad and dtype is not None and values.dtype.kind != "f":
            raise TypeError(f"{values.dtype} cannot hold a gradient; use a float dtype")
        self._start(values)
        self.name = name
        self.requires_grad = requires_grad

    def _start(self, *record: Any) -> "Tensor":
        """Set up a new tensor, given the arguments of Node."""
        Node.__init__(self, *record)
        self._requires_grad = self.op is not None
        self._lent = self._view_of = None
        self._grad: Any = None
        self._retains_grad = False
        self.frozen = False  # it once required a gradient, so its module still counts it
        self.path: str | None = None  # its place in a module
        return self

    def _apply(self, op: Op, inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        """The forward pass: compute one op and, if an input needs a gradient, record it."""
        if op.vjps is None:
            return op(*map(values_of, inputs), **params)
        operands, parents, compute = _unpack(op, inputs)
        if params:
            params = snapshot_params(op, params)
        result = Tensor.__new__(Tensor)
        if parents and recording.get():
            # No warnings: backward() reports the infinities and NaNs that reach the loss.
            out = _checked(op, QUIET.copy().run(compute, *operands, **params))
            if out.dtype.kind != "f":  # as when a user's op rounds, but passes the gradient on
                out = snapshot(out, parents[0][1].dtype)
            result._start(out, op, inputs, operands, params, parents, call_site())
        else:
            result._start(_checked(op, compute(*operands, **params)))
        if op in VIEWS and len(inputs) == 1 and result.out.shape:
            result._view_of = self, op, params
        return result

    def backward(self, gradient: Any = None, **unknown: Any) -> None:
        """Add the gradient of this tensor to the `.grad` of each leaf that requires one."""
        if unknown:
            raise unknown_keyword("backward", unknown)
        if not self._requires_grad:
            raise GradientError(
                "this tensor has no graph. Create the weights with requires_grad=True, and compute "
                "it from them outside no_grad(), without .data, .numpy(), .item() or .detach()."
            )
        order: list[Any] = topological_order(self)
        wanted = {t for t in order if t._retains_grad or (t.op is None and t._requires_grad)}
        grads: dict[Any, Any] = gradients(order, seed_for(self, gradient), wanted)
        for tensor, grad in grads.items():
            if tensor._grad is not None:
                grad = tensor._grad + grad
            tensor._grad = writable(grad, tensor.out.dtype)

    @property
    def grad(self) -> Any:
        """The gradient that backward() has accumulated: an array, or None."""
        if self._grad is None and self.op is not None and not self._retains_grad:
            warnings.warn(
                "only leaves keep their .grad; call .retain_grad() on this one before backward()",
                stacklevel=2,
            )
        return self._grad

    @grad.setter
    def grad(self, grad: Any) -> None:
        if grad is not None and grad is not self._grad:
            grad = snapshot(values_of(grad))
            if grad.shape not in ((), self.shape):
                raise ValueError(f".grad must have shape {self.shape}, not {grad.shape}")
            grad = writable(np.broadcast_to(grad, self.shape), self.dtype)
        self._grad = grad

    @property
    def requires_grad(self) -> bool:
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if not isinstance(required, bool | np.bool_):
            raise TypeError(f"requires_grad is True or False, not {required!r}; name the argument")
        if self.op is not None and not required:
            raise GradientError("only a leaf can stop requiring a gradient; use .detach()")
        if required and self.dtype.kind != "f":
            self.out, self._lent, self._view_of = snapshot(values_of(self), np.float64), None, None
        self.frozen = not required and (self.frozen or self._requires_grad)
        self._requires_grad = bool(required)

    @property
    def is_leaf(self) -> bool:
        return self.op is None

    @property
    def label(self) -> str | None:
        return self.name or self.path

    def retain_grad(self) -> None:
        """Have backward() fill in `.grad` here too, although this is not a leaf."""
        self._retains_grad = True

    def detach(self) -> "Tensor":
        """The same values, with no graph."""
        return Tensor.__new__(Tensor)._start(self._snapshot())

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op is not None:
            raise TypeError("only a leaf can be pickled or copied; call .detach() first")
        state = {"grad": self._grad, "frozen": self.frozen, "path": self.path}
        return Tensor, (values_of(self), self._requires_grad, None, self.name), (None, state)

    def __repr__(self) -> str:
        parts = [np.array2string(np.asarray(values_of(self)), separator=", ", prefix="Tensor(")]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self._requires_grad:
            parts.append(f"op={self.op.name}" if self.op else "requires_grad=True")
        if self.name:
            parts.append(f"name={self.name!r}")
        return f"Tensor({', '.join(parts)})"


def gradients(
    order: Sequence[Node], seed: Any, wanted: Collection[Node], pull: Pull = apply_rule
) -> dict[Node, Any]:
    """The backward pass with its safety checks: the right gradients, or an error."""
    check_unchanged(order)
    if not all_finite(order[-1].out):
        raise GradientError(f"the result is not finite: {blame_value(order[-1]).message}")
    grads, sound = selected_gradients(order, seed, wanted, pull)
    if not sound:
        culprit = blame_gradient(order, values_of(seed), wanted)
        raise GradientError(f"a gradient is NaN: {culprit.message}")
    return grads


def seed_for(root: Tensor, gradient: Any) -> Any:
    """The gradient that the backward pass starts from: for a loss, its own slope of 1."""
    out = root.out
    if gradient is None:
        if out.size != 1:
            raise GradientError(
                f"{describe(root)} has {out.size} elements, and a gradient needs a scalar. Reduce "
                "it with .sum() or .mean(), pass backward(gradient), or use tg.jacobian."
            )
        return np.ones(out.shape, out.dtype) if out.shape else out.dtype.type(1)
    seed = snapshot(values_of(gradient), out.dtype)
    if seed.shape != out.shape:
        raise ValueError(f"the upstream gradient must have shape {out.shape}, not {seed.shape}")
    if not all_finite(seed):
        raise GradientError("the upstream gradient is not finite; pass finite numbers")
    return seed


def _unpack(op: Op, inputs: tuple[Any, ...]) -> tuple[list[Any], list[tuple[int, Any]], Any]:
    """The inputs' values, the inputs that need a gradient, and what to call on those values."""
    operands, parents, compute = [], [], op.forward
    rules = op.vjps or ()
    for position, x in enumerate(inputs):
        if isinstance(x, Tensor):
            value = x.out if x._lent is None else x._snapshot()
            if x._requires_grad and position >= len(rules):
                raise TypeError(f"{op.name} has no rule for input {position}; add one to vjps")
            if x._requires_grad and rules[position]:
                parents.append((position, x))
        else:
            value = x if isinstance(x, PYTHON_NUMBERS) else snapshot(x)
        if type(value) is not np.ndarray and isinstance(value, Recorder):
            compute = op  # a compiler's tracer wants to see the op too
        operands.append(value)
    return operands, parents, compute


def _checked(op: Op, out: Any) -> Any:
    """An op's result, made read-only."""
    if type(out) is np.ndarray or isinstance(out, np.generic):
        return freeze(out)
    if isinstance(out, Tensor):
        raise TypeError(
            f"the forward function of {op.name} uses a Tensor that is not among its inputs, and "
            "would get no gradient; pass it as an input"
        )
    return out if isinstance(out, Recorder) else snapshot(out)
