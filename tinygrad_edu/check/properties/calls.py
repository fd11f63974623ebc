"""Valid calls of an op. Its `shapes` names a family, which knows what else such an op needs."""

import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

from ...ops import Domain, Op
from ...ops.op import Shape
from ...ops.structure import Slot
from .strategies import (
    arrays,
    axes,
    indices,
    partner,
    partners,
    right_factor,
    round_numbers,
    shapes,
)

# For each input, the shape of a float array or else a constant; and the keywords.
Layout = tuple[Sequence[Any], dict[str, Any]]


class Call(NamedTuple):
    """`op(*inputs, **params)` is valid."""

    inputs: list[Any]
    params: dict[str, Any]


@st.composite
def calls(draw: st.DrawFn, op: Op) -> Call:
    """Arrays in the op's domain, and keywords to go with them."""
    slots, params = layout(draw, op, draw(shapes()))
    inputs = [
        draw(arrays(slot, domain_of(op, i), extreme=True)) if isinstance(slot, tuple) else slot
        for i, slot in enumerate(slots)
    ]
    return Call(inputs, params)


def extreme_calls(op: Op) -> Iterator[Call]:
    """Each input in turn at each extreme value, which random draws may well miss."""
    domains = [domain_of(op, i) for i in range(_arity(op) if op.shapes == "broadcast" else 0)]
    for position, domain in enumerate(domains):
        for value in round_numbers(domain, extreme=True):
            if value not in round_numbers(domain):
                inputs = [round_numbers(other)[0] for other in domains]
                inputs[position] = value
                yield Call([np.array(x) for x in inputs], dict(op.params))


def _arity(op: Op) -> int:
    """How many inputs to give an op. If it takes any number, two will do."""
    if op.vjps or not op.backward:
        return len(op.vjps or ())
    _, _, *inputs = inspect.signature(op.backward).parameters.values()
    if any(p.kind is p.VAR_POSITIONAL for p in inputs):
        return 2
    named = [p for p in inputs if p.kind is p.POSITIONAL_OR_KEYWORD or p.kind is p.POSITIONAL_ONLY]
    keywords = {*op.params, "axis", "keepdims"}
    return sum(p.default is p.empty and p.name not in keywords for p in named)


def domain_of(op: Op, position: int) -> Domain:
    return op.domain if isinstance(op.domain, Domain) else op.domain[position]


def layout(draw: st.DrawFn, op: Op, shape: Shape) -> Layout:
    """A way to call the op, in which the first array has the given shape if it can."""
    slots: Sequence[Any]
    params: dict[str, Any] = {}
    if not isinstance(op.shapes, str):
        slots = [tuple(example) for example in op.shapes]
    elif op.shapes in FAMILIES:
        slots, params = FAMILIES[op.shapes](draw, shape, _arity(op))
    elif op.shapes.lstrip().startswith("("):
        slots = _from_signature(draw, op.shapes)
    else:
        raise ValueError(
            f"{op.name}: shapes={op.shapes!r} is neither a signature such as '(m,k),(k)' nor one "
            f"of {', '.join(FAMILIES)}"
        )
    return slots, {**params, **op.params}


def source(value: Any) -> str:
    """Python that gives back an argument or a keyword."""
    if isinstance(value, np.ndarray):
        dtype = ", np.float32" if value.dtype == np.float32 else ""
        return f"np.array({value.tolist()}{dtype})"
    if isinstance(value, tuple):
        return f"({', '.join(map(source, value))}{',' * (len(value) == 1)})"
    if isinstance(value, np.dtype):
        return f"np.dtype({value.name!r})"
    return "Slot.ARRAY" if value is Slot.ARRAY else repr(value)


def call_source(function: str, arguments: Sequence[str], params: dict[str, Any]) -> str:
    keywords = [f"{key}={source(value)}" for key, value in params.items()]
    return f"{function}({', '.join([*arguments, *keywords])})"


def _from_signature(draw: st.DrawFn, signature: str) -> list[Shape]:
    groups = [
        re.findall(r"\w+", group) for group in re.findall(r"\(.*?\)", signature.split("-")[0])
    ]
    names = sorted({name for group in groups for name in group})
    lengths = {name: int(name) if name.isdigit() else draw(st.integers(1, 3)) for name in names}
    return [tuple(lengths[name] for name in group) for group in groups]


def _broadcast(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    return draw(partners(shape, count)), {}


def _where(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    *branches, last = draw(partners(shape, count))
    return [np.asarray(draw(arrays(last)) > 0), *branches], {}


def _matmul(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    shape = shape or (2,)
    return [shape, draw(right_factor(shape))], {}


def _reduce(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    return [shape] * count, {"axis": draw(axes(len(shape))), "keepdims": draw(st.booleans())}


def _axis(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    shape = shape or (2,)
    return [shape] * count, {"axis": draw(st.integers(-len(shape), len(shape) - 1))}


def _reshape(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    lengths = draw(st.permutations((*shape, 1)))
    return [shape], {"shape": (*lengths[: draw(st.integers(0, len(shape)))], -1)}


def _transpose(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    return [shape], {"axes": tuple(draw(st.permutations(range(len(shape)))))}


def _broadcast_to(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    return [shape], {"shape": np.broadcast_shapes(shape, draw(partner(shape)))}


def _concatenate(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    shape = shape or (2,)
    axis = draw(st.integers(0, len(shape) - 1))
    lengths = draw(st.lists(st.integers(1, 3), max_size=3))
    return [shape, *((*shape[:axis], n, *shape[axis + 1 :]) for n in lengths)], {"axis": axis}


def _split(index: tuple[Any, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """An index as the ops take it: its arrays, and the rest with a slot for each."""
    key = tuple(Slot.ARRAY if isinstance(part, np.ndarray) else part for part in index)
    return [part for part in index if isinstance(part, np.ndarray)], key


def _index(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    positions, key = _split(draw(indices(shape)))
    return [shape, *positions], {"key": key}


def _scatter(draw: st.DrawFn, shape: Shape, count: int) -> Layout:
    index = draw(indices(shape))
    positions, key = _split(index)
    return [np.empty(shape)[index].shape, *positions], {"key": key, "shape": shape}


FAMILIES: dict[str, Callable[[st.DrawFn, Shape, int], Layout]] = {
    "broadcast": _broadcast,
    "where": _where,
    "matmul": _matmul,
    "reduce": _reduce,
    "axis": _axis,
    "reshape": _reshape,
    "transpose": _transpose,
    "broadcast_to": _broadcast_to,
    "concatenate": _concatenate,
    "index": _index,
    "scatter": _scatter,
}
