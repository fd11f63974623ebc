"""Functions that take a function and give its derivative. They nest, and change no `.grad`.

A derivative of a derivative needs no new rules. The backward pass is run on Tensors in place of
arrays, so it records a graph of its own, and that graph is differentiated like any other.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .core import functions
from .core.blame import GradientError
from .core.coerce import snapshot, writable
from .core.graph import Node, apply_rule, topological_order
from .core.storage import grad_mode, recording, values_of
from .core.tensor import Tensor, gradients, seed_for
from .ops.elementwise import where

Function = Callable[..., Any]
Argnums = int | Sequence[int]


def record_rule(node: Any, position: int, upstream: Any) -> Any:
    """`apply_rule` on the Tensors themselves, so that the rule's arithmetic is recorded."""
    inputs = list(node.operands)
    for i, parent in node.parents:
        inputs[i] = parent
    return node.op.vjps[position](upstream, node, *inputs, **node.params)


class _Call:
    """One recorded call of a function, with some of its arguments as variables."""

    def __init__(self, f: Function, args: Sequence[Any], argnums: Argnums) -> None:
        self.single = isinstance(argnums, int)
        numbers = [argnums] if isinstance(argnums, int) else list(argnums)
        if not numbers or not all(-len(args) <= i < len(args) for i in numbers):
            raise TypeError(f"argnums={argnums} does not fit {len(args)} positional arguments")
        args, outer_mode = list(args), recording.get()
        start = Node(None).serial  # whatever is older than this lies outside the call
        with grad_mode(True):
            for i in {i % len(args) for i in numbers}:
                args[i] = self._variable(args[i])
            self.variables = [args[i] for i in numbers]
            result = f(*args)
        if isinstance(result, tuple):
            raise TypeError("the function returned a tuple; return one tensor, using tg.stack")
        self.result = result if isinstance(result, Tensor) else Tensor(result)
        if not self.result.requires_grad:
            raise GradientError(
                "the function's result has no graph. Compute it from the arguments without "
                "no_grad(), .data, .numpy(), .item() or .detach(); for a constant, add 0 * x.sum()."
            )
        self.graph = topological_order(self.result)
        # If the caller may differentiate what we return, it has to come with a graph.
        self.nested = outer_mode and self.graph[0].serial < start

    @staticmethod
    def _variable(x: Any) -> Tensor:
        # Always a new node. In grad(lambda y: x * y)(x), only the second factor is the variable.
        if isinstance(x, Tensor) and x.requires_grad:
            return +x
        if isinstance(x, Tensor):
            leaf = x.detach()  # which copies nothing
            leaf.requires_grad, leaf.name = True, x.name
            return leaf
        try:
            return Tensor(x, requires_grad=True)
        except (TypeError, ValueError) as error:
            error.add_note("For several arrays, pass each as an argument, with argnums=(0, 1).")
            raise

    def value(self) -> Any:
        return self.export(self.result, self.result.dtype, self.nested)

    def pull(self, root: Tensor, seed: Any, record: bool) -> list[Any]:
        """The gradient of `root`, which comes from the result, for each variable."""
        wanted = set(self.variables)
        depends: set[Node] = set(wanted)
        order = []
        for node in self.graph if root is self.result else topological_order(root):
            if node in depends or any(parent in depends for _, parent in node.parents):
                depends.add(node)
                order.append(node)
        grads: dict[Node, Any] = {}
        with grad_mode(record):
            if order:
                grads = gradients(order, seed, wanted, record_rule if record else apply_rule)
            results = []
            for x in self.variables:
                grad = self.export(grads[x] if x in grads else np.zeros(x.shape), x.dtype, record)
                # A constant derivative still belongs to the graph: its own derivative is 0.
                results.append(where(False, x, grad) if record and not grad.requires_grad else grad)
            return results

    def pack(self, results: list[Any]) -> Any:
        return results[0] if self.single else tuple(results)

    @staticmethod
    def export(value: Any, dtype: Any, as_tensor: bool) -> Any:
        if not as_tensor:
            array = writable(values_of(value), dtype)
            return array if array.shape else array[()]
        if not isinstance(value, Tensor):
            return Tensor(value, dtype=dtype)
        return value if value.dtype == dtype else value.astype(dtype)


def value_and_grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the scalar f(*args) and its gradient."""

    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        call = _Call(lambda *args: f(*args, **kwargs), args, argnums)
        grads = call.pull(call.result, seed_for(call.result, None), call.nested)
        return call.value(), call.pack(grads)

    return value_and_gradient


def grad(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns the gradient of the scalar f(*args); a tuple, if argnums is one.

    >>> print(grad(grad(lambda x: x**3))(2.0))
    12.0
    """
    both = value_and_grad(f, argnums)
    return lambda *args, **kwargs: both(*args, **kwargs)[1]


def vjp(f: Function, *args: Any) -> tuple[Any, Function]:
    """f(*args), and a function from an upstream gradient v to v @ Jacobian, for each argument."""
    call = _Call(f, args, 0 if len(args) == 1 else range(len(args)))

    def pullback(upstream: Any) -> Any:
        seed = seed_for(call.result, upstream)
        if isinstance(upstream, Tensor) and upstream._in_graph():
            return call.pack(call.pull(call.result, upstream, record=True))
        return call.pack(call.pull(call.result, seed, call.nested and recording.get()))

    return call.value(), pullback


def jvp(f: Function, x: Any, v: Any) -> tuple[Any, Any]:
    """f(x) and Jacobian @ v: forward mode.

    The pullback u -> J.T @ u is linear in u, so its own pullback, at any u, is v -> J @ v.
    """
    v = v if isinstance(v, Tensor) else snapshot(v)
    if v.shape != np.shape(x):
        raise ValueError(f"the tangent must have the shape of x, {np.shape(x)}, not {v.shape}")
    call = _Call(f, [x], 0)
    ones = np.ones(call.result.shape, call.result.dtype)
    transposed = _Call(lambda u: call.pull(call.result, u, record=True)[0], [ones], 0)
    seed = seed_for(transposed.result, v)
    follows_v = isinstance(v, Tensor) and v._in_graph()
    (tangent,) = transposed.pull(
        transposed.result, v if follows_v else seed, call.nested or follows_v
    )
    return call.value(), tangent


def jacobian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every partial derivative, with shape f(x).shape + x.shape."""

    def jacobian_of_f(*args: Any, **kwargs: Any) -> Any:
        call = _Call(lambda *args: f(*args, **kwargs), args, argnums)
        with grad_mode(True):
            # Indexing, unlike a one-hot seed, tells the pass that the other outputs are not wanted.
            elements = [call.result[index] for index in np.ndindex(call.result.shape)]
        rows = [call.pull(element, seed_for(element, None), call.nested) for element in elements]
        blocks = []
        for i, x in enumerate(call.variables):
            shape = call.result.shape + x.shape
            block = np.stack([row[i] for row in rows]) if rows else np.zeros(shape)
            blocks.append(call.export(functions.reshape(block, shape), x.dtype, call.nested))
        return call.pack(blocks)

    return jacobian_of_f


def hessian(f: Function, argnums: Argnums = 0) -> Function:
    """A function that returns every second derivative; rows of blocks, if argnums is a tuple."""
    if isinstance(argnums, int):
        return jacobian(grad(f, argnums), argnums)
    rows = [jacobian(grad(f, i), argnums) for i in argnums]
    return lambda *args, **kwargs: tuple(row(*args, **kwargs) for row in rows)
