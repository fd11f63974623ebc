"""Products that sum over axes. All are `einsum`, taken two operands at a time."""

import functools
import itertools
import math
import string
from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core import functions
from ..core.functions import as_array
from ..ops import reductions
from ..ops.elementwise import where
from ..ops.op import Array, Op, Recorder, Shape
from ..ops.structure import concatenate, reshape, transpose
from .rearranging import diagonal, moveaxis, onto_diagonal, with_last_axes
from .registry import implements, primitive

LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in NumPy's order


@functools.lru_cache(maxsize=256)
def _as_matrices(subscripts: str, of_a: Shape, of_b: Shape) -> tuple[Shape, ...] | None:
    """The orders of axes and the shapes that make a large product a stack of matrix products."""
    left, right, result = subscripts.replace("->", ",").split(",")
    lengths = dict(zip(left + right, of_a + of_b, strict=True))
    batch = [i for i in result if i in left and i in right]
    rows, columns = [i for i in left if i not in right], [i for i in right if i not in left]
    summed = [i for i in left if i not in result]
    b, m, k, n = (math.prod(lengths[i] for i in x) for x in (batch, rows, summed, columns))
    if b * m * k * n < 4096 or (b > 1 and 1 in (k, m * n)):
        return None
    labels = batch + rows + columns
    return (
        *(tuple(map(left.index, batch + rows + summed)), (b, m, k)),
        *(tuple(map(right.index, batch + summed + columns)), (b, k, n)),
        *(tuple(lengths[i] for i in labels), tuple(map(labels.index, result))),
    )


def _contract(a: Array, b: Array, subscripts: str) -> Array:
    if not (plan := _as_matrices(subscripts, a.shape, b.shape)):
        return np.einsum(subscripts, a, b)
    x, y = a.transpose(plan[0]).reshape(plan[1]), b.transpose(plan[2]).reshape(plan[3])
    return (x @ y).reshape(plan[4]).transpose(plan[5])


def _contract_rule(grad: Array, other: Array, subscripts: str, position: int) -> Array:
    """The gradient of an operand is the same product, with the result's labels in its place."""
    *operands, result = subscripts.replace("->", ",").split(",")
    swapped = f"{result},{operands[1 - position]}->{operands[position]}"
    return contract(grad, other, subscripts=swapped)


# Each label is in at least two of the three places, and only once in each.
contract: Op = primitive(
    "einsum",
    _contract,
    lambda grad, out, a, b, subscripts: _contract_rule(grad, b, subscripts, 0),
    lambda grad, out, a, b, subscripts: _contract_rule(grad, a, subscripts, 1),
    doc="A sum of products. Its derivative is the same sum, with the gradient for that operand.",
    fresh=True,
    linear=True,
    shapes="(i,j),(k,j)",
    params={"subscripts": "ij,kj->ki"},
)


@functools.lru_cache(maxsize=256)
def _parse(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[Any, ...]:
    """The labels of each operand and of the result, without any "...", and their lengths.

    Last comes whether the operands are fit for `contract` as they are.
    """
    np.einsum(subscripts, *[np.ones((1,) * len(shape)) for shape in shapes])  # for its errors
    given, arrow, result = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    hidden = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes)]  # noqa: B905
    spare = "".join(i for i in LETTERS if i not in subscripts)[: max(hidden)]
    if not arrow:
        once = [i for i, count in Counter(given).items() if count == 1 and i.isalpha()]
        result = "..." + "".join(sorted(once))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden)]  # noqa: B905
    lengths: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for i, n in zip(term, shape, strict=True):
            known = lengths.get(i, 1)
            if n != shape[term.index(i)] or (n != known and 1 not in (n, known)):
                raise ValueError(f"the shapes {shapes} do not fit the subscripts {subscripts!r}")
            lengths[i] = known if n == 1 else n
    result = result.replace("...", spare)
    is_simple = all(
        shape
        == tuple(lengths[i] for i in dict.fromkeys(term) if "".join([result, *terms]).count(i) > 1)
        for term, shape in zip(terms, shapes, strict=True)
    )
    return terms, result, lengths, is_simple


def _simplified(x: Array, term: str, needed: str, lengths: dict[str, int]) -> tuple[Array, str]:
    """An operand without its repeated labels, its broadcast axes and the labels only it has."""
    for i in dict.fromkeys(term):
        while term.count(i) > 1:
            first, last = term.index(i), term.rindex(i)
            x = diagonal(x, 0, first, last)
            term = term[:first] + term[first + 1 : last] + term[last + 1 :] + i
    kept = "".join(i for i, n in zip(term, x.shape, strict=True) if i in needed and n == lengths[i])
    if kept != term:
        axes = tuple(axis for axis, i in enumerate(term) if i not in kept)
        total = reductions.sum(x, axis=axes, keepdims=False)
        x = total if total.dtype == x.dtype else total.astype(x.dtype)
    return x, kept


def _subscripts(operands: tuple[Any, ...]) -> str:
    """einsum(a, [0, 1], b, [1, 2], [0, 2]) is einsum("AB,BC->AC", a, b)."""

    def labels(axes: Any) -> str:
        if not all(i is ... or 0 <= i < len(LETTERS) for i in axes):
            raise ValueError(f"subscript is not within the valid range [0, {len(LETTERS)})")
        return "".join("..." if i is ... else LETTERS[i] for i in axes)

    result = f"->{labels(operands[-1])}" if len(operands) % 2 else ""
    return ",".join(map(labels, operands[1::2])) + result


@functools.lru_cache(maxsize=256)
def _plan(terms: tuple[str, ...], result: str, lengths: tuple[tuple[str, int], ...]) -> list[Any]:
    """Which two operands to multiply at each step, and how. The smallest product goes first."""
    pending, length, steps = list(terms), dict(lengths), []

    def labels_of(pair: tuple[int, int]) -> str:
        rest = result + "".join(term for k, term in enumerate(pending) if k not in pair)
        return "".join(i for i in dict.fromkeys(rest) if i in pending[pair[0]] + pending[pair[1]])

    while len(pending) > 1:
        pairs = itertools.combinations(range(len(pending)), 2)
        j, k = min(pairs, key=lambda pair: math.prod(length[i] for i in labels_of(pair)))
        term, right, left = labels_of((j, k)), pending.pop(k), pending.pop(j)
        pending.append(term)
        steps.append((j, k, f"{left},{right}->{term}"))
    return steps


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = False) -> Array:
    """The order of the products is always optimized, which changes only the rounding."""
    if not isinstance(operands[0], str):
        operands = (_subscripts(operands), *operands[: len(operands) // 2 * 2 : 2])
    arrays = [as_array(x) for x in operands[1:]]
    given, result, lengths, is_simple = _parse(operands[0], tuple([x.shape for x in arrays]))
    terms = list(given)
    # Twice, since dropping a broadcast axis may leave its label to one other operand.
    for k in [] if is_simple else [*range(len(terms))] * 2:
        needed = "".join([result, *terms[:k], *terms[k + 1 :]])
        arrays[k], terms[k] = _simplified(arrays[k], terms[k], needed, lengths)
    if len(arrays) == 1:
        return transpose(arrays[0], axes=tuple(map(terms[0].index, result)))
    for j, k, subscripts in _plan(tuple(terms), result, tuple(lengths.items())):
        right, left = arrays.pop(k), arrays.pop(j)
        arrays.append(contract(left, right, subscripts=subscripts))
    return arrays[0]


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = as_array(a), as_array(b)
    if type(axes) is int and axes == 1 and a.ndim and b.ndim in (1, 2):
        return a @ b
    of_a, of_b = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"shapes {a.shape} and {b.shape} differ along the axes that are summed")
    left = LETTERS[: a.ndim]
    right = "".join(
        left[of_a[of_b.index(i)]] if i in of_b else LETTERS[a.ndim + i] for i in range(b.ndim)
    )
    result = "".join(i for i in left + right if (i in left) != (i in right))
    return contract(a, b, subscripts=f"{left},{right}->{result}")


implements(np.inner)(lambda a, b: tensordot(a, b, (-1, -1) if np.ndim(a) and np.ndim(b) else 0))
implements(np.vdot)(lambda a, b: functions.dot(functions.ravel(a), functions.ravel(b)))
implements(np.linalg.outer)(lambda x1, x2: einsum("i,j", x1, x2))
implements(np.linalg.matmul)(lambda x1, x2: np.matmul(x1, x2))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    a, b = (with_last_axes(as_array(x), axis) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}")
    return einsum("...i,...i", a, b)


if hasattr(np, "matvec"):  # NumPy 2.2 added these
    implements(np.matvec)(lambda a, v: (a @ as_array(v)[..., None])[..., 0])
    implements(np.vecmat)(lambda v, a: (as_array(v)[..., None, :] @ a)[..., 0, :])


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    first, *middle, last = map(as_array, arrays)
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise np.linalg.LinAlgError("multi_dot takes matrices, and vectors at either end")
    chain = [first, *middle, last]
    while len(chain) > 1:  # the neighbours with the smallest product go first
        sizes = [math.prod(a.shape[:-1] + b.shape[1:]) for a, b in itertools.pairwise(chain)]
        k = sizes.index(min(sizes))
        chain[k : k + 2] = [functions.dot(chain[k], chain[k + 1])]
    return chain[0]


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    ndim = max(np.ndim(a), np.ndim(b))
    a, b = (x if x.ndim == ndim else x[(None,) * (ndim - x.ndim)] for x in map(as_array, (a, b)))
    labels = LETTERS[: 2 * ndim]
    product = contract(a, b, subscripts=f"{labels[::2]},{labels[1::2]}->{labels}")
    return reshape(product, shape=tuple(m * n for m, n in zip(a.shape, b.shape, strict=True)))


_cross: Op = primitive(
    "cross",
    np.cross,
    lambda grad, out, a, b: _cross(b, grad),
    lambda grad, out, a, b: _cross(grad, a),
    doc="The cross product. Its derivative sends cross(b, grad) to a, and cross(grad, a) to b.",
    fresh=True,
    linear=True,
    shapes="(3),(3)",
)


@implements(np.cross, np.linalg.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = with_last_axes(as_array(a), axisa), with_last_axes(as_array(b), axisb)
    in_a_plane = a.shape[-1] == b.shape[-1] == 2
    a, b = (
        concatenate(x, np.zeros((*x.shape[:-1], 1), x.dtype), axis=x.ndim - 1)
        if x.shape[-1] == 2
        else x
        for x in (a, b)
    )
    product = _cross(a, b)
    return (
        product[..., 2] if in_a_plane else product if axisc == -1 else moveaxis(product, -1, axisc)
    )


def _on_the_diagonal(grad: Array, out: Array, x: Array, offset: int) -> Array:
    is_plain = not isinstance(grad, Recorder)
    if is_plain:  # the same as below, without a pass over every element
        length = np.diagonal(x, offset, -2, -1).shape[-1]
        return onto_diagonal(np.repeat(grad[..., None], length, -1), x.shape, offset)
    on_it = np.eye(x.shape[-2], x.shape[-1], offset, dtype=bool)
    return where(on_it, grad[..., None, None] if grad.ndim else grad, 0)


_trace = primitive(
    "trace",
    lambda x, offset: np.trace(x, offset, -2, -1) if offset or x.ndim > 2 else np.trace(x),
    _on_the_diagonal,
    doc="The sum of the diagonal. Its derivative is the identity matrix.",
    fresh=True,
    linear=True,
    selects=True,
    shapes="(m,n)",
    params={"offset": 0},
)


@implements(np.trace)
def trace(x: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _trace(with_last_axes(x, axis1, axis2), offset=offset)


implements(np.linalg.trace)(lambda x, *, offset=0: trace(x, offset, -2, -1))
