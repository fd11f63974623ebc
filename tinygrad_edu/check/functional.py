"""A JAX or autograd function, posed as a Problem. Both differentiate pure functions of arrays."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from ..nested import array_children, flatten
from .arguments import as_floats, fresh, named_leaves, numeric, to_vary, unused_name
from .problem import Problem, random_upstream
from .slope import EPS, Floats


class Jax:
    """What the check needs from JAX."""

    def __init__(self) -> None:
        import jax

        self.jax, self.np = jax, jax.numpy

    def float64(self) -> AbstractContextManager[Any]:
        home = self.jax if hasattr(self.jax, "enable_x64") else import_module("jax.experimental")
        scope: AbstractContextManager[Any] = home.enable_x64(True)
        return scope

    def vjp(self, f: Callable[..., Any], point: Sequence[Any], upstream: Any) -> list[Any]:
        out, pull = self.jax.vjp(f, *point)
        return list(pull(self.np.asarray(upstream, out.dtype)))

    def is_traced(self, value: object) -> bool:
        return isinstance(value, self.jax.core.Tracer)

    def inputs(self, names: list[str], values: Sequence[Any]) -> tuple[dict[str, Any], Any]:
        """JAX walks its arguments itself, since libraries register their own containers with it."""
        trees = self.jax.tree_util
        found, structure = trees.tree_flatten_with_path(
            tuple(values), is_leaf=lambda x: type(x) is list and array_children(x) is None
        )
        leaves = {names[path[0].idx] + trees.keystr(path[1:]): leaf for path, leaf in found}
        return leaves, structure.unflatten

    def outputs(self, result: Any) -> list[Any]:
        return list(self.jax.tree_util.tree_leaves(result))


class Autograd:
    """What the check needs from HIPS autograd."""

    float64 = nullcontext
    inputs = staticmethod(named_leaves)

    def __init__(self) -> None:
        import autograd.numpy

        self.autograd, self.np = autograd, autograd.numpy

    def vjp(self, f: Callable[..., Any], point: Sequence[Any], upstream: Any) -> list[Any]:
        pull, _ = self.autograd.make_vjp(f, tuple(range(len(point))))(*point)
        gradients = pull(upstream)
        return [gradients[i] for i in range(len(point))]

    def is_traced(self, value: object) -> bool:
        return bool(self.autograd.tracer.isbox(value))

    def outputs(self, result: Any) -> list[Any]:
        return list(flatten(result)[0].values())


@dataclass
class Pure:
    """`call(*point)` is one array, computed by a library that can differentiate it."""

    library: Jax | Autograd
    call: Callable[..., Any]
    point: dict[str, Floats]
    others: dict[str, Any]

    def problem(self) -> Problem:
        point = list(self.point.values())
        problem = Problem(self._value, self._gradients, point, list(self.point), self.others)
        problem.in_graph = self._uses
        problem.claim_eps = self._precision()
        return problem

    def derivative(self) -> "Pure":
        def backward(*inputs: Any) -> Any:
            return _joined(self.library, self.library.vjp(self.call, inputs[:-1], inputs[-1]))

        upstream = 0.75 * random_upstream(np.shape(self._value(list(self.point.values()))))
        point = {**self.point, unused_name("upstream", self.point): np.asarray(upstream)}
        return replace(self, call=backward, point=point)

    def _value(self, point: list[Floats]) -> Any:
        with self.library.float64():
            return np.asarray(self.call(*map(self.library.np.asarray, point)))

    def _precision(self) -> float:
        """That of the result as the library gives it, since NumPy has no bfloat16."""
        dtype = self._value(list(self.point.values())).dtype
        return float(self.library.np.finfo(dtype).eps) if "float" in str(dtype) else EPS

    def _gradients(self, upstream: Floats, point: list[Floats]) -> list[Any]:
        with self.library.float64():
            return self.library.vjp(self.call, list(map(self.library.np.asarray, point)), upstream)

    def _uses(self, which: int) -> bool:
        """Whether the result is traced when only this input is."""
        traced: list[bool] = []

        def call(x: Any) -> Any:
            traced.append(self.library.is_traced(self.call(*point[:which], x, *point[which + 1 :])))
            return x

        with self.library.float64():
            point = list(map(self.library.np.asarray, self.point.values()))
            self.library.vjp(call, [point[which]], point[which])
        return traced[0]


def pose(engine: str, f: Callable[..., Any], names: list[str], inputs: Sequence[Any]) -> Pure:
    """`f` as a function of the leaves of its arguments that hold floats."""
    library = Jax() if engine == "jax" else Autograd()
    leaves, rebuild = library.inputs(names, inputs)
    point = {name: as_floats(leaves[name], name).astype(np.float64) for name in to_vary(leaves)}

    def call(*values: Any) -> Any:
        moved = dict(zip(point, values, strict=True))
        result = f(
            *rebuild([moved[name] if name in moved else fresh(x) for name, x in leaves.items()])
        )
        outputs = library.outputs(result)
        return outputs[0] if len(outputs) == 1 else _joined(library, outputs)

    return Pure(library, call, point, numeric(leaves))


def _joined(library: Jax | Autograd, arrays: Sequence[Any]) -> Any:
    return library.np.concatenate([library.np.ravel(x) for x in arrays])
