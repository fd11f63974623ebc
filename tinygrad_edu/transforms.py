"""Functions that take a function and give its derivative. They nest, and change no `.grad`.

A derivative of a derivative needs no new rules. The backward pass is run on Tensors in place of
arrays, so it records a graph of its own, and that graph is differentiated like any other.

An argument may be an array, or nested lists, tuples, named tuples and dicts of arrays. Its
gradient then has the same structure.
"""

import contextlib
import operator
import sys
from collections.abc import Callable, Container, Sequence
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from . import nested
from .core import functions
from .core.buffer import values_of, writable
from .core.coerce import snapshot
from .core.engine import Node, apply_rules, topological_order
from .core.graph import subgraph
from .core.hints import GradientError
from .core.modes import grad_mode, recording
from .core.tensor import Tensor, gradients, seed_for
from .ops import is_built_in
from .ops.elementwise import where
from .ops.op import Array
from .sparsity import Sparsity

Nested: TypeAlias = Any  # an array or a Tensor, or containers of them
Function = Callable[..., Nested]
Argnums = int | Sequence[int]


def record_rules(node: Node, upstream: Array, needed: Container[Node]) -> Any:
    """`apply_rules` on the Tensors themselves, so that the rules' arithmetic is recorded."""
    inputs = list(node.operands)
    for position, parent in node.parents:
        inputs[position] = parent
    as_tensors = SimpleNamespace(
        op=node.op, out=node, operands=inputs, params=node.params, parents=node.parents
    )
    return apply_rules(as_tensors, upstream, needed)


def _arrays(tree: Nested) -> tuple[dict[nested.Path, Any], nested.Rebuild]:
    """The arrays in an argument. A None, as for a layer with no bias, holds none."""
    leaves, rebuild = nested.flatten(tree, nested.array_children)

    def with_nones(arrays: Any) -> Nested:
        remaining = iter(arrays)
        return rebuild([None if x is None else next(remaining) for x in leaves.values()])

    return {path: x for path, x in leaves.items() if x is not None}, with_nones


def _references(array: Array) -> tuple[int, int]:
    return sys.getrefcount(array), 0 if array.base is None else sys.getrefcount(array.base)


def _unlocked(grads: dict[Node, Array], x: Tensor) -> bool:
    """Make the gradient for x writable, if only `grads` can reach its memory, and say whether."""
    if type(grads[x]) is not np.ndarray or grads[x].dtype != x.dtype or not grads[x].flags.forc:
        return False
    # An array that is known to be unshared, since the counts differ between versions of Python.
    alone = {x: np.empty(1) if grads[x].base is None else np.empty(1)[:]}
    if _references(grads[x]) != _references(alone[x]):
        return False
    owner = grads[x] if grads[x].base is None else grads[x].base
    if type(owner) is not np.ndarray or not owner.flags.owndata or owner.size != x.size:
        return False
    owner.flags.writeable = grads[x].flags.writeable = True
    return True


class _Call:
    """One recorded call of a function, with some of its arguments as variables."""

    def __init__(
        self, f: Function, args: Sequence[Nested], argnums: Argnums, kwargs: Any = None
    ) -> None:
        args, outer_mode = list(args), recording.get()
        start = Node(None).serial  # whatever is older than this lies outside the call
        before = recording.set(True)
        try:
            # `pack` puts a list with one result for each variable into the arguments' structure.
            self.variables, self.pack = self._make_variables(args, argnums)
            result = f(*args, **kwargs or {})
        finally:
            recording.reset(before)
        for x in self.variables:
            x._keeps_grad = False  # the call is over, so nobody else can ask for this gradient
        if isinstance(result, (tuple, dict)):
            raise TypeError(
                f"the function returned a {type(result).__name__}; return one tensor (tg.stack)"
            )
        self.result = result if isinstance(result, Tensor) else Tensor(result)
        if not self.result.requires_grad:
            raise GradientError(
                "the function's result has no graph. Compute it from the arguments without "
                "no_grad(), .data, .numpy(), .item() or .detach(); for a constant, add 0 * x.sum()."
            )
        self.graph = topological_order(self.result)
        # If the caller may differentiate what we return, it has to come with a graph.
        self.nested = outer_mode and self.graph[0].serial < start
        if self.nested:  # unless all that is older belongs to calls that are over
            self.nested = any(node._keeps_grad and node.serial < start for node in self.graph)

    @classmethod
    def _make_variables(cls, args: list[Nested], argnums: Argnums) -> tuple[list[Tensor], Any]:
        """Replace the arrays in the chosen arguments by variables."""
        if argnums == 0 and args and type(args[0]) in (np.ndarray, float, Tensor):  # the usual call
            args[0] = cls._variable(args[0])
            return args[:1], operator.itemgetter(0)
        numbers = [argnums] if isinstance(argnums, int) else list(argnums)
        if not numbers or not all(-len(args) <= i < len(args) for i in numbers):
            raise TypeError(f"argnums={argnums} does not fit {len(args)} positional arguments")
        for i in {i % len(args) for i in numbers}:
            args[i] = nested.map_leaves(cls._variable, args[i], nested.array_children)
        chosen = args[argnums] if isinstance(argnums, int) else tuple(args[i] for i in numbers)
        variables, pack = _arrays(chosen)
        return list(variables.values()), pack

    @staticmethod
    def _variable(x: Any) -> Tensor | None:
        # Always a new node. In grad(lambda y: x * y)(x), only the second factor is the variable.
        if not isinstance(x, Tensor):
            return None if x is None else Tensor(x, requires_grad=True)
        if x.requires_grad:
            variable = +x
            variable.retain_grad()
            return variable
        leaf = x.detach()  # which copies nothing
        leaf.requires_grad, leaf.name = True, x.name
        return leaf

    def value(self) -> Array:
        return self.export(self.result, self.result.dtype, self.nested)

    def pull(self, root: Tensor, seed: Array, record: bool) -> list[Array]:
        """The gradient of `root`, which comes from the result, for each variable."""
        wanted: set[Node] = set(self.variables)
        order = self.graph if root is self.result else topological_order(root)
        # If there are other leaves, leave out what does not come from a variable.
        if [x for x in order if x.op is None and x not in wanted]:
            order = subgraph(order, wanted)
        before = recording.set(record)
        try:
            pull = record_rules if record else apply_rules
            grads = gradients(order, seed, wanted, pull) if order else {}
            return [self._handed_over(grads, x, record) for x in self.variables]
        finally:
            recording.reset(before)

    @classmethod
    def _handed_over(cls, grads: dict[Node, Array], x: Tensor, record: bool) -> Array:
        """The gradient for x. A large array that nothing else refers to needs no copy."""
        if x not in grads:
            return cls.derivative(np.zeros(x.shape), x, record)
        if not record and x.out.size > 1000 and _unlocked(grads, x):
            return grads[x]
        return cls.derivative(grads[x], x, record)

    def gradient(self) -> Nested:
        """The gradient of the scalar result, in the structure of the arguments."""
        return self.pack(self.pull(self.result, seed_for(self.result, None), self.nested))

    @classmethod
    def derivative(cls, value: Array, x: Tensor, record: bool) -> Array:
        """A derivative for x, as the caller gets it."""
        value = cls.export(value, x.out.dtype, record)
        # A constant derivative still belongs to the graph: its own derivative is 0.
        return where(False, x, value) if record and not value.requires_grad else value

    @staticmethod
    def export(value: Array, dtype: np.dtype[Any], as_tensor: bool) -> Array:
        if not as_tensor:
            array = writable(values_of(value), dtype)
            return array if array.shape else array[()]
        if not isinstance(value, Tensor):
            return Tensor(value, dtype=dtype)
        return value if value.dtype == dtype else value.astype(dtype)


def value_and_grad(f: Function, argnums: Argnums = 0) -> Callable[..., tuple[Array, Nested]]:
    """A function that returns the scalar f(*args) and its gradient."""

    def value_and_gradient(*args: Nested, **kwargs: object) -> tuple[Array, Nested]:
        call = _Call(f, args, argnums, kwargs)
        return call.value(), call.gradient()

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the gradient of the scalar f(*args); a tuple, if argnums is one.

    >>> print(grad(grad(lambda x: x**3))(2.0))
    12.0
    >>> grad(lambda p: (p["w"] * p["b"]).sum())({"w": [1.0, 2.0], "b": np.array([3.0])})
    {'w': array([3., 3.]), 'b': array([3.])}
    """
    return lambda *args, **kwargs: _Call(f, args, argnums, kwargs).gradient()


def vjp(f: Function, *args: Nested) -> tuple[Array, Function]:
    """f(*args), and a function from an upstream gradient v to v @ Jacobian, for each argument."""
    call = _Call(f, args, 0 if len(args) == 1 else range(len(args)))

    def pullback(upstream: Array) -> Nested:
        seed = seed_for(call.result, upstream)
        if isinstance(upstream, Tensor) and upstream._in_graph():
            return call.pack(call.pull(call.result, upstream, record=True))
        return call.pack(call.pull(call.result, seed, call.nested and recording.get()))

    return call.value(), pullback


def _joined(arrays: Sequence[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else functions.concatenate(arrays, axis=None)


def _any_upstream(result: Tensor) -> Array:
    """Its elements differ, since tied eigenvalues have a gradient as long as they get the same."""
    return np.linspace(1, 2, result.size, dtype=result.dtype).reshape(result.shape)


def jvp(f: Function, x: Nested, v: Nested) -> tuple[Array, Array]:
    """f(x) and Jacobian @ v: forward mode. `v` has the structure and the shapes of `x`.

    The pullback u -> J.T @ u is linear in u, so its own pullback, at any u, is v -> J @ v.
    """
    shapes = {path: np.shape(array) for path, array in _arrays(x)[0].items()}
    parts = {path: t if isinstance(t, Tensor) else snapshot(t) for path, t in _arrays(v)[0].items()}
    if (given := {path: t.shape for path, t in parts.items()}) != shapes:
        raise ValueError(
            f"the tangent must have the shape of x, {shapes.get((), shapes)}, "
            f"not {given.get((), given)}"
        )
    tangent = _joined([parts[path] for path in shapes])
    call = _Call(f, [x], 0)
    anywhere = _any_upstream(call.result)
    transposed = _Call(lambda u: _joined(call.pull(call.result, u, record=True)), [anywhere], 0)
    follows_v = isinstance(tangent, Tensor) and tangent._in_graph()
    seed = seed_for(transposed.result, tangent)
    (product,) = transposed.pull(
        transposed.result, tangent if follows_v else seed, call.nested or follows_v
    )
    return call.value(), product


def _by_rows(root: Tensor, variables: list[Tensor], record: bool) -> list[Array]:
    """The Jacobian of `root` for each variable, from one backward pass for each of its elements."""
    wanted: set[Node] = set(variables)
    order = subgraph(topological_order(root), wanted)
    sparsity = Sparsity(order, record_rules if record else apply_rules)
    # Indexing, unlike a one-hot seed, tells the pass that the other outputs are not wanted.
    with grad_mode(True):
        elements = {index: root[index] for index in np.ndindex(root.shape)} if order else {}
    with grad_mode(record):
        one = root.dtype.type(1)
        rows = [
            gradients([*sparsity.used_by(index), element], one, wanted, sparsity.pull)
            for index, element in elements.items()
        ]
        blocks = []
        for x in variables:
            zeros, shape = np.zeros(x.shape, x.dtype), root.shape + x.shape
            block = np.stack([row.get(x, zeros) for row in rows]) if rows else np.zeros(shape)
            blocks.append(_Call.derivative(functions.reshape(block, shape), x, record))
        return blocks


def _by_columns(call: _Call) -> list[Array] | None:
    """The same in forward mode, as in `jvp`: the rows of the pullback's Jacobian are our columns.

    None if that is no way to get it: a user's rule may work only on arrays, or not be linear.
    """
    u = Tensor(_any_upstream(call.result), requires_grad=True)
    u._keeps_grad = False
    trusted = all(node.op is None or is_built_in(node.op) for node in call.graph)
    blocks = []
    with contextlib.suppress(GradientError if trusted else Exception):
        for x, pulled in zip(call.variables, call.pull(call.result, u, record=True), strict=True):
            (columns,) = _by_rows(pulled, [u], call.nested)
            if not trusted:
                again = np.tensordot(values_of(columns), values_of(u), u.ndim)
                if not np.allclose(again, values_of(pulled), np.finfo(x.dtype).eps ** 0.5, 0):
                    return None
            block = functions.transpose(columns, [*range(x.ndim, columns.ndim), *range(x.ndim)])
            blocks.append(call.export(block, x.dtype, call.nested))
        return blocks
    return None  # going by rows, an error names the user's own op


def _has_cheaper_columns(call: _Call) -> bool:
    """Compare the nodes that the passes visit. Recording the pullback takes about two passes."""
    rows, columns = call.result.size, sum(x.size for x in call.variables) + 2
    if rows <= columns or not (order := subgraph(call.graph, set(call.variables))):
        return False
    sparsity = Sparsity(order, apply_rules)
    samples = zip(*np.unravel_index([0, rows // 2, rows - 1], call.result.shape), strict=True)
    return columns * len(order) < rows * max(len(sparsity.used_by(index)) for index in samples)


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every partial derivative, with shape f(x).shape + x.shape.

    It calls f once. Then it makes a pass for each output or for each input, whichever is less work.
    """

    def jacobian_of_f(*args: Nested, **kwargs: object) -> Nested:
        call = _Call(f, args, argnums, kwargs)
        blocks = _by_columns(call) if _has_cheaper_columns(call) else None
        return call.pack(blocks or _by_rows(call.result, call.variables, call.nested))

    return jacobian_of_f


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every second derivative: the Jacobian of the gradient.

    For nested arguments, or a tuple of argnums, `result[i][j]` is the block for arrays i and j.
    """

    def hessian_of_f(*args: Nested, **kwargs: object) -> Nested:
        call = _Call(f, args, argnums, kwargs)
        grads = call.pull(call.result, seed_for(call.result, None), record=True)
        return call.pack([call.pack(_by_rows(g, call.variables, call.nested)) for g in grads])

    return hessian_of_f
