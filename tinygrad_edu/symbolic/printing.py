"""Print expressions as the NumPy that a person would write."""

import builtins
import keyword
import math
import re
import unicodedata
from typing import Any

import numpy as np

from ..ops import is_built_in, products, reductions, structure
from .expr import Expr

# How tightly each form binds, as in Python. Brackets appear only where they are needed.
COMPARISON, OR, AND, SUM, PRODUCT, UNARY, POWER, ATOM = range(8)
INFIX = {
    "add": ("+", SUM),
    "subtract": ("-", SUM),
    "multiply": ("*", PRODUCT),
    "divide": ("/", PRODUCT),
    "matmul": ("@", PRODUCT),
    "power": ("**", POWER),
    "bitwise_and": ("&", AND),
    "bitwise_or": ("|", OR),
    "equal": ("==", COMPARISON),
    "not_equal": ("!=", COMPARISON),
    "less": ("<", COMPARISON),
    "less_equal": ("<=", COMPARISON),
    "greater": (">", COMPARISON),
    "greater_equal": (">=", COMPARISON),
}
REDUCTIONS = (reductions.sum, reductions.mean, reductions.max, reductions.min)


class Printer:
    """Prints expressions in terms of those that have names.

    `namespace` collects what the code needs to run: constants, and functions that NumPy lacks.
    """

    def __init__(self) -> None:
        self.names: dict[Expr, str] = {}
        self.namespace: dict[str, Any] = {"np": np}
        self._taken = {"np", "scipy", *keyword.kwlist, *vars(builtins)}
        self._counts: dict[str, int] = {}
        self._objects: dict[int, str] = {}

    def identifier(self, hint: str) -> str:
        """A fresh name like `hint`. Whatever the hint holds, this is only ever an identifier."""
        hint = unicodedata.normalize("NFKC", hint)  # as Python does, so that no two names collide
        stem = "".join(c if f"_{c}".isidentifier() else "_" for c in hint)
        stem = re.sub("_+", "_", stem).strip("_")
        name = stem = stem if stem.isidentifier() else f"v{stem}"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 1) + 1
            name = f"{stem}{'_' if stem[-1].isdigit() else ''}{self._counts[stem]}"
        self._taken.add(name)
        return name

    def name(self, expr: Expr, hint: str) -> str:
        """From now on, refer to `expr` by a name."""
        self.names[expr] = self.identifier(hint)
        return self.names[expr]

    def refer(self, value: Any, hint: str) -> str:
        """A name under which the code can reach an object."""
        if id(value) not in self._objects:
            self._objects[id(value)] = name = self.identifier(hint)
            self.namespace[name] = value
        return self._objects[id(value)]

    def code(self, expr: Expr) -> str:
        """The definition of `expr`, even if it has a name."""
        return self._form(expr)[0]

    def operand(self, expr: Expr, binding: int = COMPARISON) -> str:
        """`expr` as a part of a form that binds this tightly."""
        if expr in self.names:
            return self.names[expr]
        text, own = self._form(expr)
        return text if own >= binding else f"({text})"

    def literal(self, value: Any) -> str:
        if isinstance(value, np.dtype):
            return f"np.{value.name}"
        if type(value) is float and not math.isfinite(value):
            return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
        if isinstance(value, np.generic) and value.dtype.char in "?ilfd":
            return f"np.{value.dtype.name}({self.literal(value.item())})"
        if type(value) is tuple:
            return f"({', '.join(map(self.literal, value))}{',' * (len(value) == 1)})"
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        return self.refer(value, "constant")

    def function(self, expr: Expr) -> str:
        """What to call to compute the op."""
        assert expr.op is not None
        name = getattr(expr.op.forward, "__name__", "")
        if getattr(np, name, None) is expr.op.forward:
            return f"np.{name.replace('absolute', 'abs')}"
        return self.refer(expr.op.forward, expr.op.name)

    def _form(self, expr: Expr) -> tuple[str, int]:
        op, inputs, params = expr.op, expr.inputs, expr.params
        if op is None:
            if expr.name is not None:
                return self.names.get(expr) or self.name(expr, expr.name), ATOM
            text = self.literal(expr.value)
            return text, UNARY if text.startswith("-") else ATOM
        # By the function, since a user's op may have any name.
        standard = getattr(np, op.name, None) is op.forward and not params
        standard |= getattr(op.forward, "__module__", "") == "_operator" or op is products.matmul
        if standard and op.name in INFIX:
            sign, binding = INFIX[op.name]
            left = self.operand(inputs[0], binding + (binding in (COMPARISON, POWER)))
            return f"{left} {sign} {self.operand(inputs[1], binding + 1)}", binding
        if standard and op.name == "negative":
            return f"-{self.operand(inputs[0], POWER)}", UNARY
        if is_built_in(op) and (text := self._method(expr)):
            return text, ATOM
        arguments = [self.operand(x) for x in inputs]
        for key, value in params.items():
            plain = key.isidentifier() and not keyword.iskeyword(key)
            text = self.literal(value)
            arguments.append(f"{key}={text}" if plain else f"**{{{key!r}: {text}}}")
        return f"{self.function(expr)}({', '.join(arguments)})", ATOM

    def _method(self, expr: Expr) -> str:
        """The ops that NumPy spells in a way of its own; "" for the others."""
        op, inputs, params = expr.op, expr.inputs, expr.params
        if op is structure.broadcast_to:
            return f"np.full({self.literal(params['shape'])}, {self.operand(inputs[0])})"
        if op is structure.astype and type(inputs[0].value) is not np.ndarray:
            return f"np.array({self.operand(inputs[0])}, {self.literal(np.dtype(params['dtype']))})"
        if op is structure.concatenate:
            return f"np.concatenate([{', '.join(map(self.operand, inputs))}], {params['axis']})"
        if op is structure.gather:
            key = structure.fill_key(params["key"], inputs[1:])
            suffix = f"[{', '.join(map(self._index, key)) or '()'}]"
        elif op is structure.transpose:
            axes = params["axes"]
            suffix = ".T" if axes == tuple(range(len(axes)))[::-1] else f".transpose({axes})"
        elif op is structure.reshape:
            suffix = f".reshape({', '.join(map(str, params['shape'])) or '()'})"
        elif op is structure.astype:
            suffix = f".astype({self.literal(np.dtype(params['dtype']))})"
        elif op is not None and op in REDUCTIONS:
            axis = params["axis"]
            axis = axis[0] if isinstance(axis, tuple) and len(axis) == 1 else axis
            options = [f"axis={self.literal(axis)}"] * (axis is not None)
            suffix = f".{op.name}({', '.join(options + ['keepdims=True'] * params['keepdims'])})"
        else:
            return ""
        return self.operand(inputs[0], ATOM) + suffix

    def _index(self, part: Any) -> str:
        if isinstance(part, Expr):
            return self.operand(part)
        if isinstance(part, slice):
            bounds = ["" if i is None else str(i) for i in (part.start, part.stop, part.step)]
            return ":".join(bounds if part.step is not None else bounds[:2])
        return "..." if part is Ellipsis else repr(part)
