"""An op: a forward function, a rule for each input, and where to test them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Rule = Callable[..., Any]
Shape = tuple[int, ...]


class Domain(NamedTuple):
    """The open interval in which an input may lie."""

    low: float = -np.inf
    high: float = np.inf
    but_zero: bool = False


REAL = Domain()
POSITIVE = Domain(low=0.0)
NONZERO = Domain(but_zero=True)
PROBABILITY = Domain(low=0.0, high=1.0)


class Recorder:
    """A value that wants to see the ops applied to it: a Tensor, or the tracer of a compiler."""

    __slots__ = ()

    def _apply(self, op: "Op", inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        raise NotImplementedError


class Op:
    """A primitive operation. Your own are made the same way as the built-in ones:

    >>> import tinygrad_edu as tg
    >>> arctan = Op("arctan", np.arctan, vjps=[lambda grad, out, x: grad / (1 + x**2)])
    >>> print(tg.grad(arctan)(2.0))
    0.2

    `forward(*inputs, **params)` works on arrays. `vjps` has one rule for each input:
    `rule(grad, out, *inputs, **params)` turns the gradient of the output into that input's. It
    need not undo broadcasting. A rule of None says that the input has no gradient; `vjps=None`
    says that the op is piecewise constant, so that its result is a plain array.

    `elementwise` says that each output element depends on the matching input elements alone. It
    is set for you when `forward` is a ufunc.

    The rest is for the tests and the reference page. `domain` is one Domain, or one for each
    input. `shapes` is the name of a family ("broadcast", "reduce", "matmul", ...), a signature
    such as "(m,k),(k)", or an example shape for each input; `params` has example keywords. `kink`
    takes the inputs and is zero where the op has no derivative, and `note` says what it does there.
    """

    def __init__(
        self,
        name: str,
        forward: Callable[..., Any],
        vjps: Sequence[Rule | None] | None,
        *,
        elementwise: bool = False,
        domain: Domain | Sequence[Domain] = REAL,
        shapes: str | Sequence[Shape] = "broadcast",
        params: Mapping[str, Any] | None = None,
        kink: Callable[..., Any] | None = None,
        note: str = "",
    ) -> None:
        if callable(vjps):
            raise TypeError(f"{name}: vjps is a list with one rule for each input; write [rule]")
        self.name = name
        self.forward = forward
        self.vjps = None if vjps is None else list(vjps)
        self.elementwise = elementwise or (isinstance(forward, np.ufunc) and not forward.signature)
        self.domain = domain
        self.shapes = shapes
        self.params = dict(params or {})
        self.kink = kink
        self.note = note

    def __call__(self, *inputs: Any, **params: Any) -> Any:
        # This hook is why one rule is enough: on arrays it computes, on Tensors it records a
        # graph, and on tracers it writes a program.
        for x in inputs:
            if isinstance(x, Recorder):
                return x._apply(self, inputs, params)
        return self.forward(*inputs, **params)

    def __repr__(self) -> str:
        return f"<op {self.name}>"
