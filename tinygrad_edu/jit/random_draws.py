"""Draws from a np.random.Generator, which become inputs of the program.

Each compiled call makes the same draws from the real generator, in the same order, before it runs
the program. If a check then fails, it winds the generator back.
"""

import copy
import functools
import threading
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..nested import map_leaves
from ..symbolic.expr import Untraceable
from .guards import Guards
from .tracer import Tracer, real

DISTRIBUTIONS = """random uniform normal standard_normal integers choice permutation permuted
    binomial poisson exponential standard_exponential gamma standard_gamma beta dirichlet gumbel
    laplace logistic lognormal multinomial multivariate_normal standard_t"""


def all_or_none(draw_and_run: Callable[..., Any], *generators: np.random.Generator) -> Any:
    """Call it with these generators, and undo its draws if it fails or returns None.

    Other threads wait meanwhile, since to undo their draws too would repeat them.
    """
    sources = sorted({rng.bit_generator for rng in generators}, key=id)

    def holding_locks(count: int) -> Any:
        if count < len(sources):
            with sources[count].lock:
                return holding_locks(count + 1)
        states, outputs = [source.state for source in sources], None
        try:
            outputs = draw_and_run(*map(_with_own_lock, generators))
        finally:
            if outputs is None:
                for source, state in zip(sources, states, strict=True):
                    source.state = state
        return outputs

    return holding_locks(0)


def _with_own_lock(rng: np.random.Generator) -> np.random.Generator:
    """A generator of the same stream. Before NumPy 2.4, a thread cannot take its lock twice."""
    stream: Any = types.SimpleNamespace(capsule=rng.bit_generator.capsule, lock=threading.Lock())
    return np.random.Generator(stream)


class TracedGenerator:
    """Stands for a generator. Its example values come from a copy, so the real one stays put."""

    def __init__(self, rng: np.random.Generator, local: str, guards: Guards, draws: list[str]):
        self._copy = copy.deepcopy(rng)
        self._local, self._guards, self._draws = local, guards, draws

    __class__ = property(lambda self: np.random.Generator)

    def __repr__(self) -> str:
        raise Untraceable("it makes text of a generator")

    def __getattr__(self, name: str) -> Any:
        if name not in DISTRIBUTIONS.split():
            raise AttributeError(f"a generator's .{name} is not among the draws that compile")
        return functools.partial(self._draw, name)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        """A mean or a scale that the step computes cannot be drawn with before the step runs."""
        if not any(type(x) is Tracer and x.expr.op for x in (loc, scale)):
            return self._draw("normal", loc, scale, size)
        shape = np.broadcast_shapes(np.shape(loc), np.shape(scale))
        noise = self._draw("standard_normal", (shape or None) if size is None else size)
        if np.any(scale < 0) or np.broadcast_shapes(shape, noise.shape) != noise.shape:
            raise ValueError("the scale is negative, or the size does not fit")
        result = loc + scale * noise
        return result if isinstance(noise, np.ndarray) else result.astype(np.float64).item()

    def _draw(self, name: str, *args: Any, **kwargs: Any) -> Any:
        guards = self._guards
        if "out" in kwargs:
            raise Untraceable(f"it calls a generator's {name} with out=")
        given = [self._argument(x) for x in args]
        named = {key: self._argument(x) for key, x in kwargs.items()}
        examples = {key: x for key, (x, _) in named.items()}
        value = getattr(self._copy, name)(*(x for x, _ in given), **examples)
        if type(value) is bool or np.asarray(value).dtype.kind not in "fiub":
            raise Untraceable(f"it draws a {type(value).__name__}, and not a number or an array")
        codes = [code for _, code in given] + [f"{key}={code}" for key, (_, code) in named.items()]
        local = guards.identifier(name)
        self._draws.append(f"{local} = {self._local}.{name}({', '.join(codes)})")
        if name == "choice":  # from a list, it may be of any type
            kind = guards.refer(type(value), type(value).__name__)
            self._draws.append(f"if type({local}) is not {kind}: return None")
        if any(type(x) is Tracer for x in (*args, *kwargs.values())):  # one may set the size
            self._draws.append(f"if np.shape({local}) != {np.shape(value)}: return None")
        return guards.new_input(value, local, name)

    def _argument(self, x: Any) -> tuple[Any, str]:
        """Its value and its code. Draws come first, so they take only inputs and constants."""
        if type(x) is Tracer and x.expr in self._guards.inputs:
            return x.expr.value, self._guards.inputs[x.expr]
        value = copy.deepcopy(map_leaves(real, x))
        return value, self._guards.literal(value)
