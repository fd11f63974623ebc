"""NumPy functions that are composed of several ops, such as np.var and np.tile.

The graph holds their ops, and bare arrays for what they worked out on the side. Running the
function again on symbols tells which of those arrays are fixed, and how the others are computed.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.engine import Node
from ...core.origin import Call, calls_of
from ...nested import children, flatten, map_leaves
from ...ops.structure import astype
from ...symbolic import Expr, Printer, Symbol
from ..relations import same
from .expressions import CALL, Builder, dtype_of, homes, is_number, unnamed_parts


def numpy_call(node: Node) -> Call | None:
    """The outermost call of a NumPy function that made the node."""
    return next((x for x in calls_of(node.origin) if x.arguments and homes(x.name)), None)


class TracedCall:
    """`ops` is what a call computed, and `spelt` has each of its results as the user wrote it."""

    def __init__(self, call: Call, build: Builder, given: Callable[[Any], Expr]) -> None:
        assert call.arguments is not None
        function, *arguments = call.arguments
        leaves, rebuild = flatten(arguments)
        exprs = {path: given(x) for path, x in leaves.items() if isinstance(x, Node | np.ndarray)}
        args, kwargs = rebuild(Symbol(exprs[k]) if k in exprs else x for k, x in leaves.items())
        try:
            results, _ = flatten(function(*args, **kwargs))
        except (TypeError, ValueError, IndexError):  # it needs real arrays, or they have changed
            results = {}
        outputs = {path: x.expr for path, x in results.items() if isinstance(x, Symbol)}
        shared: dict[Expr, Expr] = {}
        for x in unnamed_parts(list(outputs.values()), set(exprs.values())):
            inputs = tuple(shared.get(part, part) for part in x.inputs)
            new = build.share(Expr(x.value, x.op, inputs, x.params)) if x.op else x
            if x.op is astype and dtype_of(x) == dtype_of(x.inputs[0]) and x in outputs.values():
                new = inputs[0]  # drop a cast that only makes a copy
            shared[x] = build.number(x.value) if is_number(x) else new
        self.ops = [x for x in shared.values() if x.op]
        self.spelt: dict[Expr, Expr] = {}
        for output, form in _spellings(call.name, args, kwargs, outputs):
            if output in shared:
                self.spelt[shared[output]] = form

    def match(self, node: Node) -> Expr | None:
        """The traced op that did what the node did."""
        for x in self.ops:
            alike = x.op is node.op and len(x.inputs) == len(node.operands)
            pairs = zip(x.inputs, node.operands, strict=False)
            if alike and same(x.value, node.out) and all(same(a.value, b) for a, b in pairs):
                self.ops.remove(x)
                return x
        return None


def _spellings(
    name: str, args: Any, kwargs: dict[str, Any], outputs: dict[Any, Expr]
) -> Iterator[tuple[Expr, Expr]]:
    """Each output that NumPy's own function gives too, with the call as an expression."""
    printer = Printer()
    inputs: list[Expr] = []

    def written(x: object) -> str:
        if isinstance(x, Symbol):
            inputs.append(x.expr)
            return "\0"
        if isinstance(x, list) or any(isinstance(y, Symbol) for y in (children(x) or {}).values()):
            return f"[{', '.join(map(written, (children(x) or {}).values()))}]"
        return printer.literal(x)

    text = ", ".join([*map(written, args), *(f"{key}={written(x)}" for key, x in kwargs.items())])
    args, kwargs = map_leaves(lambda x: x.out if isinstance(x, Symbol) else x, [args, kwargs])
    for full_name, function in homes(name).items() if len(printer.namespace) == 1 else ():
        try:
            with np.errstate(all="ignore"):
                results, _ = flatten(function(*args, **kwargs))
        except (TypeError, ValueError, IndexError):  # as np.trace and np.linalg.trace differ
            continue
        pairs = list(zip(outputs.values(), results.values(), strict=False))
        if len(outputs) == len(results) and all(_close(x.value, y) for x, y in pairs):
            for i, (path, x) in enumerate(outputs.items()):
                pieces = f"{full_name}({text}){f'[{i}]' * len(path)}".split("\0")
                yield x, Expr(x.value, CALL, tuple(inputs), {"pieces": pieces})
            return


def _close(a: Any, b: Any) -> bool:
    a, b = np.asarray(a), np.asarray(b)
    return (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, 1e-4, 0, equal_nan=True)
