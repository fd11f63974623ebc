"""The operators and methods that an engine may have, and what each should compute.

There are no derivatives here: `programs.gradients` works them out from the formulas.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # real, or complex while a slope is being measured
Shape = tuple[int, ...]

MATRIX = (2, 3)
MARGIN = 0.2  # kept from poles, kinks and ties, where right engines may differ


@dataclass(frozen=True)
class Form:
    """One way to call one method, such as `2.0 - a` for `__rsub__`."""

    method: str
    template: str  # the call, with {0} and {1} for the operands
    formula: str = ""  # the same in NumPy, if the template will not do
    domain: Callable[..., Any] = lambda *operands: True
    shapes: tuple[tuple[Shape, ...], ...] = ()  # of operands to try, unless it is elementwise
    optional: bool = False  # an engine may refuse this form, even as late as in backward()

    def __str__(self) -> str:
        return self.template.format("a", "b")

    @property
    def label(self) -> str:
        """The call, with the shapes if only those tell it from another form."""
        if self.optional and self.method == "__matmul__":
            return "{} for shapes {} and {}".format(self, *self.shapes[0])
        return str(self)

    @property
    def arity(self) -> int:
        return 2 if "{1}" in self.template else 1

    @cached_property
    def compute(self) -> Callable[..., Array]:
        formula = (self.formula or self.template).format("a", "b")
        function: Callable[..., Array] = eval(f"lambda a, b=None: {formula}", {"np": np})
        return function


def positive(x: Array, *others: Array) -> Array:
    return x > MARGIN


def last_is_nonzero(*operands: Array) -> Array:
    return abs(operands[-1]) > MARGIN


def moderate(x: Array) -> Array:
    return abs(x) < 6


def has_one_maximum(x: Array) -> bool:
    return bool(np.sum(x > x.max() - MARGIN) == 1)


def function(name: str, formula: str = "", domain: Callable[..., Any] = moderate) -> Form:
    return Form(name, f"{{0}}.{name}()", formula or f"np.{name}({{0}})", domain)


def on_matrix(method: str, suffix: str, formula: str = "") -> Form:
    return Form(method, "{0}" + suffix, formula, shapes=(((3, 3),), (MATRIX,)))


MULTIPLY = Form("__mul__", "{0} * {1}")
ADD = Form("__add__", "{0} + {1}")
SUM, MEAN = (
    Form(name, f"{{0}}.{name}()", shapes=(((3,),), (MATRIX,), ((3, 1),)))
    for name in ("sum", "mean")
)
REPEATED_INDEX = Form("__getitem__", "{0}[[0, 0, 2]]", shapes=(((3,),), ((3, 2),)))
DISTINCT_INDEX = Form("__getitem__", "{0}[[2, 0]]", shapes=REPEATED_INDEX.shapes)
# Square matrices come first: there a misplaced transpose gives numbers that identify it.
PRODUCTS = (((2, 2), (2, 2)), (MATRIX, (3, 2)), (MATRIX, (3, 1)))
ABS = "{0} * np.sign({0}.real)"

# A form comes after those that engines commonly build it from, so that the right one is blamed.
FORMS = (
    SUM,
    MULTIPLY,
    ADD,
    Form("__mul__", "{0} * 4.0"),
    Form("__add__", "{0} + 4.0"),
    Form("__rmul__", "4.0 * {0}"),
    Form("__radd__", "4.0 + {0}"),
    Form("__neg__", "-{0}"),
    Form("__sub__", "{0} - {1}"),
    Form("__sub__", "{0} - 4.0"),
    Form("__rsub__", "2 - {0}"),
    Form("__pow__", "{0} ** 3"),
    Form("__pow__", "{0} ** 2"),
    Form("__pow__", "{0} ** -1", domain=last_is_nonzero),
    Form("__pow__", "{0} ** 0.5", domain=positive),
    Form("__truediv__", "{0} / {1}", domain=last_is_nonzero),
    Form("__truediv__", "{0} / 4.0"),
    Form("__rtruediv__", "4.0 / {0}", domain=last_is_nonzero),
    function("exp"),
    function("log", domain=positive),
    function("sqrt", domain=positive),
    Form("__rpow__", "2.0 ** {0}", domain=moderate),
    Form("__pow__", "{0} ** {1}", domain=positive, optional=True),
    function("relu", "{0} * ({0}.real > 0)", last_is_nonzero),
    function("abs", ABS, last_is_nonzero),
    Form("__abs__", "abs({0})", ABS, last_is_nonzero),
    function("sigmoid", "1 / (1 + np.exp(-{0}))"),
    *map(function, ["tanh", "sin", "cos", "square"]),
    on_matrix("sum", ".sum(axis=0)"),
    on_matrix("sum", ".sum(axis=-1)"),
    on_matrix("sum", ".sum(axis=1, keepdims=True)"),
    MEAN,
    on_matrix("mean", ".mean(axis=0)"),
    on_matrix("mean", ".mean(axis=-1)"),
    Form("max", "{0}.max()", domain=has_one_maximum, shapes=SUM.shapes),
    on_matrix("transpose", ".transpose()"),
    on_matrix("transpose", ".transpose(1, 0)"),
    on_matrix("transpose", ".transpose((1, 0))"),
    on_matrix("T", ".T"),
    on_matrix("T", ".T()", "{0}.T"),
    on_matrix("reshape", ".reshape(-1)"),
    on_matrix("reshape", ".reshape((3, -1))"),
    Form("reshape", "{0}.reshape(3, 2)", shapes=((MATRIX,),)),
    Form("__matmul__", "{0} @ {1}", shapes=PRODUCTS),
    Form("matmul", "{0}.matmul({1})", "{0} @ {1}", shapes=PRODUCTS),
    Form("dot", "{0}.dot({1})", "{0} @ {1}", shapes=PRODUCTS, optional=True),
    *(
        Form("__matmul__", "{0} @ {1}", shapes=(shapes,), optional=True)
        for shapes in [(MATRIX, (3,)), ((3,), (3, 2)), ((3,), (3,)), ((2, 2, 3), (3, 4))]
    ),
    Form("__getitem__", "{0}[1]", shapes=REPEATED_INDEX.shapes),
    Form("__getitem__", "{0}[1:]", shapes=REPEATED_INDEX.shapes),
    on_matrix("__getitem__", "[:, 1]"),
    DISTINCT_INDEX,
    REPEATED_INDEX,
)
