"""Passes: each turns a program into an equivalent one that does less work."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from ..nested import flatten
from ..ops import Op, elementwise, is_built_in, reductions
from ..ops.predicates import PREDICATES, all_finite
from ..ops.shortcuts import QUIET
from ..ops.structure import astype, broadcast_to, concatenate, gather, reshape
from ..symbolic import Expr, constant, expand, ordered
from .allowed import is_atom
from .program import Program
from .tracer import PYTHON_OPS, has_shape, shape_and_dtype

# Ops whose forward function is itself a few NumPy calls.
COMPOSITES = (
    *(elementwise.sigmoid, elementwise.softplus, elementwise.logistic_loss),
    *(elementwise.relu, elementwise.clip, reductions.direction),
    *(reductions.mean, reductions.logsumexp, reductions.softmax, reductions.log_softmax),
)


def optimise(program: Program) -> Program:
    for each_pass in simplify, fold_constants, merge_common, drop_implied_checks, drop_dead:
        program = each_pass(program)
    return copy_shared_outputs(program)


def rewrite(program: Program, rule: Callable[[Expr], Expr]) -> Program:
    """Offer each expression to `rule`, inputs first."""
    new: dict[Expr, Expr] = {}
    for expr in ordered([*program.checks, *program.outputs]):
        inputs = tuple(new[x] for x in expr.inputs)
        new[expr] = rule(expr if inputs == expr.inputs else replace(expr, inputs=inputs))
    checks, outputs = [new[x] for x in program.checks], [new[x] for x in program.outputs]
    return replace(program, checks=checks, outputs=outputs)


def apply(op: Op, *inputs: Expr, **params: Any) -> Expr:
    value = QUIET.copy().run(op.forward, *(x.value for x in inputs), **params)
    return Expr(value, op, inputs, params)


def inline(program: Program, ops: Collection[Op] = COMPOSITES) -> Program:
    """Open up composite ops, so that the other passes can work on their parts."""

    def open_up(expr: Expr) -> Expr:
        if expr.op is reductions.mean and expr.inputs[0].value.dtype.char not in "fd":
            return expr
        return QUIET.copy().run(expand, expr) if expr.op in ops and np.size(expr.value) else expr

    opened = optimise(rewrite(program, open_up))
    return replace(opened, inputs=program.inputs, feedback=program.feedback)


def simplify(program: Program) -> Program:
    """Drop the copies, the multiplications by 1 and the broadcasts that general rules leave."""
    return rewrite(program, _simpler)


def _simpler(expr: Expr) -> Expr:
    op, inputs = expr.op, expr.inputs
    if expr.is_constant and type(expr.value) is np.ndarray and expr.value.size > 1:
        first = expr.value.flat[0]  # the gradient of a mean is one number, many times over
        if first != 0 and (expr.value == first).all():
            return Expr(expr.value, broadcast_to, (constant(first),), {"shape": expr.value.shape})
    if op is not None and op.elementwise and any(x.op is broadcast_to for x in inputs):
        # An elementwise op broadcasts by itself. If that falls short, broadcast its result.
        narrow = [x.inputs[0] if x.op is broadcast_to else x for x in inputs]
        if all(np.ndim(x.value) for x in inputs if x.op is broadcast_to) and is_built_in(op):
            small = _simpler(apply(op, *narrow, **expr.params))
            if np.shape(small.value) == expr.value.shape:
                return small
            return Expr(expr.value, broadcast_to, (small,), {"shape": expr.value.shape})
    same = None
    if op in (astype, reshape, broadcast_to, elementwise.positive):
        same = inputs[0]
    elif op in (elementwise.multiply, elementwise.divide, elementwise.power):
        same = inputs[0] if _is(inputs[1], 1) else None
    if op is elementwise.multiply:
        for x, factor in inputs, inputs[::-1]:
            if _is(factor, -1) and _alike(x, expr):
                return Expr(expr.value, elementwise.negative, (x,))
            same = x if _is(factor, 1) else same
    return same if same and _alike(same, expr) else expr


def _is(expr: Expr, number: int) -> bool:
    return expr.is_constant and np.ndim(expr.value) == 0 and bool(expr.value == number)


def _alike(a: Expr, b: Expr) -> bool:
    x, y = a.value, b.value
    return type(x) is type(y) and np.shape(x) == np.shape(y) and np.result_type(x) == y.dtype


def fold_constants(program: Program) -> Program:
    """What depends on no input was computed during the trace, and need not be again."""

    def fold(expr: Expr) -> Expr:
        known = expr.op not in (None, broadcast_to) and all(x.is_constant for x in expr.inputs)
        return constant(expr.value) if known else expr

    return rewrite(program, fold)


def merge_common(program: Program) -> Program:
    """The same op on the same inputs is computed once."""
    first: dict[Any, Expr] = {}

    def merge(expr: Expr) -> Expr:
        if expr.op is not None and all(map(is_atom, flatten(expr.params)[0].values())):
            return first.setdefault((expr.op, expr.inputs, repr(expr.params)), expr)
        if expr.is_constant and isinstance(expr.value, np.ndarray | np.generic | int | float):
            value = np.asarray(expr.value)
            key = type(expr.value), value.dtype, value.shape, value.tobytes()
            return first.setdefault(key, expr)
        return expr

    return rewrite(program, merge)


# If the result of one of these is finite, so are that many of its inputs; None is all of them.
_FINITE_INPUTS: dict[Op | None, int | None] = {
    **dict.fromkeys((elementwise.add, elementwise.subtract, elementwise.multiply), 2),
    **dict.fromkeys((elementwise.divide, elementwise.negative, elementwise.square), 1),
    **dict.fromkeys((reshape, concatenate)),
}


def drop_implied_checks(program: Program) -> Program:
    """If Adam's v = b*v + c*grad*grad is finite, there is no need to look at grad."""
    implied: set[Expr] = set()
    finite = {check.inputs[0] for check in program.checks if check.op is all_finite}
    for expr in reversed(program.steps()):
        if expr.op in _FINITE_INPUTS and (expr in finite or expr in implied) and expr.value.size:
            implied.update(expr.inputs[: _FINITE_INPUTS[expr.op]])
    checks = [
        check
        for check in dict.fromkeys(program.checks)
        if not check.is_constant and not (check.op is all_finite and check.inputs[0] in implied)
    ]
    return replace(program, checks=checks)


def drop_dead(program: Program) -> Program:
    """Dead code needs no removing, as nothing leads to it. This drops the inputs that fed it."""
    live = set(ordered([*program.checks, *program.outputs]))
    feedback = {x: i for x, i in program.feedback.items() if x in live}
    return replace(program, inputs=[x for x in program.inputs if x in live], feedback=feedback)


def keep_errors(program: Program, traced: list[Expr]) -> Program:
    """Keep an op whose result is unused if it could raise, as x[i] and 1 / n can."""
    live, checks = set(program.steps()), list(program.checks)
    for expr in reversed(traced):
        if expr not in live and _may_raise(expr):
            checks.append(Expr(True, has_shape, (expr,), shape_and_dtype(expr.value)))
            live.update(ordered([expr]))
    return replace(program, checks=checks)


def _may_raise(expr: Expr) -> bool:
    op = expr.op
    if op is None or op in PREDICATES.values():
        return False
    if PYTHON_OPS.get(op.name) is op:
        return op.name in ("divide", "floor_divide", "remainder", "power")
    integers = any(np.asarray(x.value).dtype.kind in "iu" for x in expr.inputs if not x.is_constant)
    return integers or not (op.elementwise or op.tame)


def makes_new_array(expr: Expr) -> bool:
    """Whether the result is sure to share its memory with nothing."""
    if expr.op is gather:  # NumPy copies if there is an index array
        return any(np.ndim(index.value) for index in expr.inputs[1:])
    return expr.op is not None and expr.op.fresh


def copy_shared_outputs(program: Program) -> Program:
    """The caller keeps the outputs, so each must have memory of its own."""
    outputs: list[Expr] = []
    for expr in program.outputs:
        if type(expr.value) is np.ndarray and (expr in outputs or not makes_new_array(expr)):
            expr = Expr(expr.value, astype, (expr,), {"dtype": expr.value.dtype})
        outputs.append(expr)
    return replace(program, outputs=outputs)
