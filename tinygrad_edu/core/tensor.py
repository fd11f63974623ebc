"""Tensor: the array that users hold, and the safety checks around its backward pass."""

import operator
import threading
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from ..ops.op import Array
from ..ops.predicates import is_finite
from . import buffer, writes
from .blame import blame_value, gradients_after_nan
from .buffer import refuse_if_changed, values_of, writable
from .coerce import snapshot
from .engine import Node, apply_rules, backpropagate, topological_order
from .graph import Pull
from .hints import GradientError, HintsAtPyTorchNames, describe, listed_names, unknown_keyword
from .methods import ArrayMethods, Operand
from .modes import recording
from .origin import Site, site_of

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

_grad_lock = threading.RLock()


class Tensor(Node, ArrayMethods, metaclass=HintsAtPyTorchNames):
    """An array that can be differentiated. It holds a copy of `data`.

    >>> x = Tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad
    array([2., 4.])
    """

    __slots__ = ("__weakref__", "_name", "_path")

    def __init__(
        self,
        data: Operand,
        requires_grad: bool = False,
        dtype: "DTypeLike | None" = None,
        name: str | None = None,
    ) -> None:
        values = snapshot(data._leave_graph() if isinstance(data, Tensor) else data, dtype)
        if requires_grad and dtype is not None and values.dtype.kind != "f":
            raise TypeError(f"{values.dtype} cannot hold a gradient; use a float dtype")
        super().__init__(values)
        self.name = name
        self.requires_grad = requires_grad

    # Gradients

    def backward(self, gradient: "Operand | None" = None, **unknown: object) -> None:
        """Add the gradient of this tensor to the `.grad` of each leaf that requires one.

        If it has several elements, pass their upstream `gradient`. The graph remains.
        """
        if unknown:
            raise unknown_keyword("backward", unknown)
        if not self._requires_grad:
            raise GradientError(
                "this tensor has no graph. Create the weights with requires_grad=True, and compute "
                "it from them outside no_grad(), without .data, .numpy(), .item() or .detach()."
            )
        order = topological_order(self)
        wanted = {node for node in order if node._keeps_grad and node._requires_grad}  # not frozen
        grads = gradients(order, seed_for(self, gradient), wanted)
        with _grad_lock:  # threads may add to the same .grad
            for node, grad in grads.items():
                total = grad if node._grad is None else node._grad + grad
                node._grad = writable(total, node.out.dtype)  # a copy that is the user's own

    @property
    def grad(self) -> NDArray[Any] | Any:
        """The gradient that backward() has accumulated: an array, or None before the first."""
        if self._grad is None and self.op is not None and not self._keeps_grad:
            warnings.warn(
                "only leaves keep their .grad; call .retain_grad() on this one before backward()",
                stacklevel=2,
            )
        return self._grad

    @grad.setter
    def grad(self, grad: "Operand | None") -> None:
        values = values_of(grad)
        if values is not None and values is not self._grad:
            values = snapshot(values)
            if values.shape not in ((), self.shape):
                raise ValueError(f".grad must have shape {self.shape}, not {values.shape}")
            values = writable(np.broadcast_to(values, self.shape), self.dtype)
        self._grad = values

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow to this tensor. Set it to False to freeze a leaf."""
        return self._requires_grad

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        if not isinstance(required, bool | np.bool_):
            raise TypeError(f"requires_grad is True or False, not {required!r}; name the argument")
        if self.op is not None and not required:
            raise GradientError("only a leaf can stop requiring a gradient; use .detach()")
        if required and self.dtype.kind != "f":
            buffer.rebind(self, snapshot(values_of(self), np.float64))
        if required and self.op is None:
            self._keeps_grad = True
        self._requires_grad = bool(required)

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        return self.op is None

    @property
    def frozen(self) -> bool:
        """Whether it once required a gradient and now does not. Its module still counts it."""
        return self._keeps_grad and not self._requires_grad

    def retain_grad(self) -> None:
        """Have backward() fill in `.grad` here too, although this is not a leaf."""
        self._keeps_grad |= self._requires_grad

    def detach(self) -> "Tensor":
        """The same values, with no graph."""
        return from_values(buffer.operand_of(self))

    # Names

    @property
    def name(self) -> str | None:
        """What error messages and the study tools call this tensor, if you have said."""
        return getattr(self, "_name", None)

    @name.setter
    def name(self, name: str | None) -> None:
        self._name = name

    @property
    def path(self) -> str | None:
        """A parameter's place in its module, such as "0.weight"."""
        return getattr(self, "_path", None)

    @property
    def label(self) -> str | None:
        """Its name or, failing that, its path."""
        return self.name or self.path

    @property
    def site(self) -> Site | None:
        """The file and line of your code that computed this tensor."""
        return site_of(self.origin)

    # Reading the values

    def numpy(self) -> NDArray[Any]:
        """A copy of the values."""
        values: NDArray[Any] = writable(values_of(self))
        return values

    def item(self) -> float:
        """The only element, as a Python number."""
        number: float = values_of(self).item()
        return number

    def tolist(self) -> Any:
        """The values, as nested lists of Python numbers."""
        return values_of(self).tolist()

    def _in_graph(self) -> bool:
        return self._requires_grad and recording.get()

    def _leave_graph(self) -> Array:
        """NumPy and `math` convert without asking, which would cut the graph without a word."""
        if self._in_graph():
            raise TypeError(
                "converting a Tensor that requires a gradient would cut its graph. For its values, "
                "as in a plot, call .numpy(), .item() or .detach(). To keep the graph, write X @ w "
                "for X.dot(w), tg.stack for a list or np.array, and np.exp for math.exp."
            )
        return values_of(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._leave_graph(), dtype)

    def __float__(self) -> float:
        return float(self._leave_graph().item())

    def __int__(self) -> int:
        return int(self.item())

    def __round__(self, digits: int | None = None) -> float:
        return round(self.item(), digits)

    def __index__(self) -> int:
        return operator.index(values_of(self))

    def __bool__(self) -> bool:
        return bool(values_of(self))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        parts = [np.array2string(np.asarray(values_of(self)), separator=", ", prefix="Tensor(")]
        if self.dtype not in (np.float64, np.int64, np.bool_):
            parts.append(f"dtype={self.dtype}")
        if self._requires_grad:
            parts.append(f"op={self.op.name}" if self.op else "requires_grad=True")
        if self.name:
            parts.append(f"name={self.name!r}")
        return f"Tensor({', '.join(parts)})"

    def __dir__(self) -> list[str]:
        return listed_names(super().__dir__())

    # Changing the values

    @property
    def data(self) -> NDArray[Any]:
        """The values, as an array that you may write to."""
        lent = buffer.lend(self)
        values: NDArray[Any] = self.out if lent is None else lent
        return values

    @data.setter
    def data(self, values: Operand) -> None:
        writes.set_data(self, values)

    def __setitem__(self, key: object, values: Operand) -> None:
        writes.set_elements(self, key, values)

    def _update(self, operation: Callable[[Any, Any], Self], other: Operand) -> Self:
        updated: Self = writes.update(self, operation, other)
        return updated

    def __iadd__(self, other: Operand) -> Self:
        return self._update(operator.add, other)

    def __isub__(self, other: Operand) -> Self:
        return self._update(operator.sub, other)

    def __imul__(self, other: Operand) -> Self:
        return self._update(operator.mul, other)

    def __itruediv__(self, other: Operand) -> Self:
        return self._update(operator.truediv, other)

    def __ipow__(self, other: Operand) -> Self:
        return self._update(operator.pow, other)

    def __ifloordiv__(self, other: Operand) -> Self:  # type: ignore[override]
        return self._update(lambda a, b: type(self)(a // b), other)  # `//` gives an array

    def __imod__(self, other: Operand) -> Self:
        return self._update(operator.mod, other)

    def __imatmul__(self, other: Operand) -> Self:
        return self._update(operator.matmul, other)

    # Pickling. Stored files depend on this layout.

    def __reduce__(self) -> tuple[Any, ...]:
        if self.op is not None:
            raise TypeError(
                "only a leaf can be pickled or copied; call .detach() first, or .numpy() to plot"
            )
        state = {"grad": self._grad, "frozen": self.frozen, "path": self.path}
        return Tensor, (values_of(self), self._requires_grad, None, self.name), (None, state)

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        self.grad, self._path = state[1]["grad"], state[1]["path"]
        self._keeps_grad |= state[1]["frozen"]


Node.result_type = Tensor


def from_values(values: Array) -> Tensor:
    """A constant that holds `values` itself, which must be read-only, and not a copy."""
    tensor = object.__new__(Tensor)
    Node.__init__(tensor, values)
    return tensor


def gradients(
    order: Sequence[Node], seed: Array, wanted: Collection[Node], pull: Pull = apply_rules
) -> dict[Node, Array]:
    """The backward pass with its safety checks: the right gradients, or an error."""
    refuse_if_changed(order)
    if not is_finite(order[-1].out):
        raise GradientError(f"the result is not finite: {blame_value(order[-1]).message}")
    grads = backpropagate(order, seed, wanted, pull)
    if all(map(is_finite, grads.values())):
        return grads
    return gradients_after_nan(grads, order, seed, wanted, pull)


def seed_for(root: Tensor, gradient: "Operand | None") -> Array:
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
    if not is_finite(seed):
        raise GradientError("the upstream gradient is not finite; pass finite numbers")
    return seed
