"""Matrix algebra: I @ A = A, (A @ B.T).T = B @ A.T, A @ x + B @ x = (A + B) @ x."""

from collections import defaultdict

import sympy

from ...ops import TABLE
from ...ops.op import Op, Shape
from ...ops.products import matmul
from ...ops.structure import transpose
from ...symbolic import Expr
from .algebra import Algebra
from .expressions import EYE, library_name, shape_of
from .terms import Term

Operand = tuple[Term, Shape]


def product(algebra: Algebra, left: Operand, right: Operand) -> Term:
    """The matrix product of two simplified terms."""
    if (1, 1) in (left[1], right[1]) and len(left[1]) == len(right[1]) == 2:
        return left[0] * right[0]  # a 1 by 1 matrix only scales a row or a column
    (j, first), (k, second) = algebra.scalars_out(left[0]), algebra.scalars_out(right[0])
    a, b = algebra.array(first, left[1]), algebra.array(second, right[1])
    if EYE in (a.op, b.op):
        return j * k * (second if a.op is EYE else first)
    result, masking = _times(algebra, a, b), algebra.masking
    if masking.is_sparse(result) and masking.is_risky(b if masking.is_sparse(a) else a):
        result = masking.guarded(result, result)
    return j * k * algebra.terms.symbol(result, leading=True)


def transposed(algebra: Algebra, expr: Expr, axes: Shape = (1, 0)) -> Expr:
    """The transpose. That of a product is the product of the transposes, in reverse."""
    if expr.op is transpose:
        both = tuple(expr.params["axes"][i] for i in axes)
        if list(both) == sorted(both):
            return expr.inputs[0]
        if expr not in algebra.named:
            return transposed(algebra, expr.inputs[0], both)
    if axes == (1, 0) and _is_symmetric(expr):
        return expr
    if axes == (1, 0) and _is_product(expr) and expr not in algebra.named:
        a, b = (transposed(algebra, x) for x in expr.inputs)
        return _times(algebra, b, a)
    return algebra.build.apply(transpose, expr, axes=axes)


def collected(algebra: Algebra, term: Term) -> Term:
    """In each sum, take out a factor that several matrix products have in common."""
    if sum(x.op is matmul for x in algebra.terms.atoms_of(term)) < 2:
        return term
    term = term.func(*(collected(algebra, x) for x in term.args))
    groups: dict[tuple[int, Expr, Shape], dict[Term, Term]] = defaultdict(dict)
    for part in term.args if term.is_Add else ():
        scale, rest = algebra.scalars_out(part)
        if (atom := algebra.terms.atoms.get(rest)) and atom.op is matmul:
            factors = atom.inputs
            if [len(shape_of(x)) for x in factors] == [1, 2]:  # x @ A is A.T @ x
                factors = transposed(algebra, factors[1]), factors[0]
            for side in 1, 0:
                common, other = factors[side], factors[1 - side]
                groups[side, common, shape_of(other)][part] = scale * algebra.term(other)
    for (side, common, shape), parts in groups.items():
        if len(parts) > 1:
            operands = [(algebra.simplify(sum(parts.values()), shape), shape)]
            operands.insert(side, (algebra.term(common), shape_of(common)))
            others = [x for x in term.args if x not in parts]
            return collected(algebra, sympy.Add(product(algebra, *operands), *others))
    return term


def solution(algebra: Algebra, op: Op, matrix: Expr, right: Operand) -> Term:
    """np.linalg.solve(matrix, right), which is linear in its right side."""
    scale, rest = algebra.scalars_out(right[0])
    b = algebra.array(rest, right[1])
    if b.op is EYE and _is_flip(matrix):
        result = transposed(algebra, algebra.build.apply(TABLE["inv"], matrix.inputs[0]))
    else:
        result = algebra.build.apply(op, matrix, b)
    return scale * algebra.terms.symbol(result)


def _times(algebra: Algebra, a: Expr, b: Expr) -> Expr:
    """a @ b. A chain of matrices is multiplied from the left, so that it needs no brackets."""
    if _is_product(b) and len(shape_of(a)) == 2 and b not in algebra.named:
        return algebra.build.apply(matmul, _times(algebra, a, b.inputs[0]), b.inputs[1])
    return algebra.build.apply(matmul, a, b)


def _is_inverse(expr: Expr) -> bool:
    return library_name(expr) == "np.linalg.inv"


def _is_flip(expr: Expr) -> bool:
    return expr.op is transpose and expr.params["axes"] == (1, 0)


def _is_product(expr: Expr) -> bool:
    return expr.op is matmul and all(len(shape_of(x)) == 2 for x in expr.inputs)


def _is_symmetric(expr: Expr) -> bool:
    """Whether it is so by its form, as X.T @ X and its inverse are."""
    if _is_product(expr):
        return any(_is_flip(a) and a.inputs[0] is b for a, b in (expr.inputs, expr.inputs[::-1]))
    return expr.op is EYE or (_is_inverse(expr) and _is_symmetric(expr.inputs[0]))
