"""The formula as a NumPy function that runs by itself."""

import re
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...ops import TABLE, structure
from ...ops.elementwise import where
from ...ops.predicates import PREDICATES
from ...symbolic import Expr, constant, expand, ordered
from ...symbolic.printing import ATOM, REDUCTIONS
from ..text import COLUMNS
from .chain import Solution
from .expressions import CALL, dtype_of, is_onehot, library_name
from .masking import Masking
from .writer import Writer, broken, helpers

SPELLED_OUT = (CALL, *REDUCTIONS, *vars(structure).values())  # as methods, indexing and the like
INEQUALITIES = [PREDICATES[f] for f in (np.less, np.less_equal, np.greater, np.greater_equal)]


class Source(NamedTuple):
    text: str
    function: Callable[..., Any]
    arguments: dict[str, Any]


def source(solution: Solution, several: bool, recorded_masks: bool = False) -> Source:
    """The function returns a tuple of gradients if `several` were asked for.

    With `recorded_masks` it is only for checking: its inequalities keep their recorded results.
    """
    forward = solution.forward
    hints = {x: forward.names[x] for x in solution.named}
    for step in solution.steps:
        hints[step.name] = f"grad_{forward.names[step.value]}"
    results = [_cast(step.name.inputs[0], dtype_of(step.value)) for step in solution.results]
    parts, masking = ordered(results), Masking(forward.build, forward.values)
    hints |= helpers(parts, hints)
    plain = {x: constant(x.value) for x in parts if recorded_masks and x.op in INEQUALITIES}
    results = [_in_numpy(x, plain)[x] for x in results]
    hints = {plain[x]: hint for x, hint in reversed(hints.items()) if x in plain}
    order = ordered(results)
    scatters = [x for x in order if x.op is structure.scatter_add]
    hints = {x: "onehot" if is_onehot(x) else "scattered" for x in scatters} | hints
    hints |= helpers(order, hints, to_run=True)

    writer = _SourceWriter()
    needed = {*order, *solution.sums_to_one}
    variables = [x for x in forward.values if x.name is not None and x in needed]
    if forward.upstream:  # it comes first, as in a rule
        variables = [forward.upstream, *(x for x in variables if x is not forward.upstream)]
    arguments = {writer.name(x, str(x.name)): x.value for x in variables}
    title = "gradients" if several else f"grad_{forward.names[forward.wanted[0]]}"
    name = writer.identifier("backward" if forward.upstream else title)
    body = _docstring(solution, writer, variables)
    for x, axis in solution.sums_to_one.items():
        total = f"{writer.operand(x, ATOM)}.sum(axis={axis})"
        body.append(f'assert np.allclose({total}, 1), "the targets must sum to 1"')
    for expr in order:
        if expr.op is not None and expr in hints:
            body += map(_fitted, writer.assign(expr, hints[expr]))
    if several:
        for result, value in zip(results, forward.wanted, strict=True):
            if result not in writer.names:
                body += map(_fitted, writer.assign(result, f"grad_{forward.names[value]}"))
    returned = ", ".join(map(writer.operand, results)) + "," * (several and len(results) == 1)
    body.append(_fitted(f"return {returned}"))

    head = _imports(writer.namespace, body)
    if any(x.op is where and masking.is_risky(x) for x in parts):
        head.append('@np.errstate(all="ignore")  # np.where computes the elements that it drops')
    head += broken(f"def {name}(", f"{', '.join(arguments)}):")
    text = "\n".join(head) + "\n" + textwrap.indent("\n".join(body), "    ") + "\n"
    exec(compile(text, f"<{name}>", "exec"), writer.namespace)  # NumPy, and a user's own ops
    return Source(text, writer.namespace[name], arguments)


def _imports(namespace: dict[str, Any], body: list[str]) -> list[str]:
    """The lines before the function: what it needs besides its arguments."""
    lines = ["import numpy as np"]
    if any("scipy.special." in line for line in body):
        lines.append("import scipy.special")
    ours = {id(op.forward): name for name, op in dict.items(TABLE)}  # of those that are loaded
    if built_in := {name: ours[id(x)] for name, x in namespace.items() if id(x) in ours}:
        lines += ["from tinygrad_edu.ops import TABLE", ""]
        lines += [f'{name} = TABLE["{op}"].forward' for name, op in built_in.items()]
    if missing := [name for name in namespace if name not in ("np", *built_in)]:
        lines += ["", f"# Also needs these, which `function` supplies: {', '.join(missing)}"]
    return [*lines, "", ""]


def _fitted(statement: str) -> str:
    """A long statement goes over several lines, inside brackets."""
    room = COLUMNS - 4
    if len(statement) <= room or "'" in statement or '"' in statement:  # never break a string
        return statement
    if start := re.match(r"return |[^=]* = ", statement):
        rows = broken("    ", statement[start.end() :], room)
        return "\n".join([f"{start[0]}(", *rows, ")"])
    return "\n".join(broken("np.add.at(", statement.removeprefix("np.add.at("), room))


class _SourceWriter(Writer):
    largest_literal = 100_000

    def assign(self, expr: Expr, hint: str) -> list[str]:
        if expr.op is not structure.scatter_add:
            code = self.code(expr)
            return [f"{self.name(expr, hint)} = {code}"]
        values = expr.inputs[0]
        if values.op is structure.broadcast_to and values not in self.names:
            values = values.inputs[0]
        dtype = "" if dtype_of(expr) == np.float64 else f", {self.literal(dtype_of(expr))}"
        name, key = self.name(expr, hint), self.key(expr)
        fill = f"{name}[{key}] = {self.operand(values)}"
        if len(expr.inputs) > 1 and not is_onehot(expr):  # an element may be named twice
            fill = f"np.add.at({name}, np.s_[{key}], {self.operand(values)})"
        return [f"{name} = np.zeros({self.literal(expr.params['shape'])}{dtype})", fill]


def _docstring(solution: Solution, writer: Writer, variables: list[Expr]) -> list[str]:
    """What the function assumes. It holds only identifiers and numbers, so no name can end it."""
    shapes = ", ".join(f"{writer.names[x]}: {np.shape(x.value)}" for x in variables)
    sentences = [f"For the shapes {shapes}." if variables else "The same for any input."]
    forward = solution.forward
    for related in forward.assumed:
        if all(x in writer.names for x in ordered([related]) if x.name is not None):
            sentences.append(f"Takes a constant of the loss to be {writer.operand(related)}.")
    if unnamed := [writer.names[x] for x in variables if x in forward.unnamed]:
        sentences.append(f"Computed outside the graph, so pass anew: {', '.join(unnamed)}.")
    return textwrap.wrap(f'"""{" ".join(sentences)}"""', 92, break_long_words=False)


def _cast(expr: Expr, dtype: np.dtype[Any]) -> Expr:
    """A gradient has the dtype of its tensor."""
    if not np.ndim(expr.value) and not any(x.name for x in ordered([expr])):
        return expr if dtype == np.float64 else constant(dtype.type(expr.value))
    if dtype_of(expr) == dtype:
        return expr
    return Expr(expr.value.astype(dtype), structure.astype, (expr,), {"dtype": dtype})


def _in_numpy(root: Expr, plain: dict[Expr, Expr]) -> dict[Expr, Expr]:
    """Add to `plain` each expression, with ops such as sigmoid replaced by what they compute."""
    for expr in ordered([root]):
        if expr in plain:
            continue
        inputs = tuple(plain[x] for x in expr.inputs)
        new = expr if inputs == expr.inputs else Expr(expr.value, expr.op, inputs, expr.params)
        if new.op and not library_name(new) and not any(new.op is op for op in SPELLED_OUT):
            new = _expanded(new, plain)
        plain[expr] = plain[new] = new
    return plain


def _expanded(expr: Expr, plain: dict[Expr, Expr]) -> Expr:
    try:
        with np.errstate(all="ignore"):
            inner = expand(expr)
    except Exception:  # a user's function that needs real arrays stays a call
        return expr
    if inner.op and expr.op and inner.op.forward == expr.op.forward:
        return expr  # nor can a ufunc of another package be looked into
    return _in_numpy(inner, plain)[inner]
