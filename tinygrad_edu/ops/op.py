"""An op: a forward function, the rule for its gradient, and what the tools need to know of it."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar, overload

import numpy as np

# A rule runs on NumPy arrays and numbers, on Tensors and on symbols. No static type covers them.
Array: TypeAlias = Any
Rule = Callable[..., Array]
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
    """A value that wants to see the ops applied to it: a Tensor, or a symbol."""

    __slots__ = ()

    def _apply(self, op: "Op", inputs: tuple[Any, ...], params: dict[str, Any]) -> Any:
        raise NotImplementedError


R = TypeVar("R", bound=Recorder)


@dataclass(eq=False, repr=False)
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

    In place of `vjps`, `backward` takes the same arguments and returns a list of the gradients.
    That suits an op with any number of inputs, or one whose rules share work.

    All else is optional, and what is not stated is taken in the way that is safe.

    doc          What `help` says: its meaning and its derivative.
    elementwise  Each output element depends on the matching input elements alone. Set for a ufunc.
    fresh        The result never shares memory with an input. Set for a ufunc.
    view         With one input, the result is a NumPy view, so a write to it reaches that input.
    moves        It only copies elements to other places.
    linear       It is linear in each input that has a gradient, while the others are held fixed.
    selects      Its rule drops some elements, with `where` or an index.
    saturates    Its slope fades to 0 for large inputs.
    tame         It has no pole or gap in its domain, and grows no faster than a polynomial.
    symbol       Its operator in Python, such as "*".
    latex        Its name in LaTeX.
    cure         What to do when it gives NaN or infinity.

    These say how to call it, in tests and on the reference page:

    domain       One Domain, or one for each input.
    shapes       The name of a family ("broadcast", "reduce", "matmul", ...), a signature such as
                 "(m,k),(k)", or an example shape for each input.
    params       Example keywords.
    kink         A function of the inputs that is zero where the op has no derivative.
    note         What it does there.
    """

    name: str
    forward: Callable[..., Array]
    vjps: Sequence[Rule | None] | None = ()
    _: KW_ONLY
    backward: Callable[..., Sequence[Array]] | None = None
    doc: str = ""
    elementwise: bool = False
    fresh: bool = False
    view: bool = False
    moves: bool = False
    linear: bool = False
    selects: bool = False
    saturates: bool = False
    tame: bool = False
    symbol: str = ""
    latex: str = ""
    cure: str = ""
    domain: Domain | Sequence[Domain] = REAL
    shapes: str | Sequence[Shape] = "broadcast"
    params: Mapping[str, Any] = field(default_factory=dict)
    kink: Callable[..., Array] | None = None
    note: str = ""

    def __post_init__(self) -> None:
        if callable(self.vjps):
            raise TypeError(
                f"{self.name}: vjps is a list with one rule for each input; write [rule], or "
                "backward=rule for one function that returns every gradient"
            )
        self.vjps = None if self.vjps is None and not self.backward else list(self.vjps or ())
        self.params = dict(self.params or {})
        if isinstance(self.forward, np.ufunc):
            self.fresh = True
            self.elementwise |= not self.forward.signature
        self.linear |= self.moves
        self.tame |= self.linear
        # The positions of the inputs that get no gradient, such as the condition of `where`.
        self.no_gradient = {i for i, rule in enumerate(self.vjps or ()) if rule is None}
        self.rule_count = math.inf if self.backward and not self.vjps else len(self.vjps or ())
        if self.doc:
            self.__doc__ = f"{self.doc} {self.note}".strip()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    @overload
    def __call__(self, x: R, /, *inputs: object, **params: object) -> R: ...
    @overload
    def __call__(self, a: object, b: R, /, *inputs: object, **params: object) -> R: ...
    @overload
    def __call__(self, a: object, b: object, c: R, /, *inputs: object, **params: object) -> R: ...
    @overload
    def __call__(self, /, *inputs: object, **params: object) -> Array: ...
    def __call__(self, /, *inputs: Any, **params: Any) -> Array:
        """Apply the op. On arrays it computes, on Tensors it also records, on symbols it writes."""
        for x in inputs:
            if type(x) is not np.ndarray and isinstance(x, Recorder):
                return x._apply(self, inputs, params)
        return self.forward(*inputs, **params)

    def rule(self, position: int) -> Rule | None:
        """The rule for one input, however the op states its rules; None if it has no gradient."""
        if position >= self.rule_count:
            return None
        return self.vjps[position] if self.vjps else functools.partial(self._one_of_all, position)

    def _one_of_all(self, position: int, /, *arguments: Array, **params: Any) -> Array:
        assert self.backward is not None
        return self.backward(*arguments, **params)[position]

    def __repr__(self) -> str:
        return f"<op {self.name}>"
