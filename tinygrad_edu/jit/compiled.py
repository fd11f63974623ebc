"""The compiled function: find a variant that applies, trace a new one, or call the plain one."""

import functools
import importlib
import importlib.util
import operator
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.tensor import Tensor
from .effects import NeedsGraph, leaves, map_leaves
from .guards import MISS
from .passes import optimise
from .purity import JitError, same
from .survey import survey
from .trace import trace
from .variant import PLAIN, Variant, compiled_variant, plain_variant

BACKENDS = {"numpy": ".emit", "numba": ".native"}
MAX_VARIANTS = 16  # after that many traces, it takes RETRY_EVERY calls to earn another
RETRY_EVERY = 200
CHUNK_SECONDS = 0.25  # how long `repeat` runs between commits, and so the wait after Ctrl-C

_TOO_MANY = (
    "jit has traced this function {} times, and now runs new cases uncompiled. Each new shape, "
    "object or way through its branches needs a trace; pass in arrays of one shape."
)

_tracing = threading.RLock()  # a trace swaps shared state, so there is one at a time
_tracer_thread = threading.local()


def jit(function: Callable[..., Any] | None = None, backend: str = "numpy") -> Any:
    """Compile a training step, or any function of tensors and arrays.

    >>> import tinygrad_edu as tg
    >>> slope = jit(tg.grad(lambda x: (x * x).sum()))
    >>> slope(np.array([1.0, 2.0]))
    array([2., 4.])

    Write `@jit`, `@jit(backend="numba")` or `jit(f)`.
    """
    if backend not in BACKENDS:
        raise ValueError(f'backend must be "numpy" or "numba", not {backend!r}')
    if backend == "numba" and not importlib.util.find_spec("numba"):
        raise ImportError('this back end needs the extra "fast": pip install numba')
    if function is None:
        return functools.partial(jit, backend=backend)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    return Compiled(function, backend)


class Compiled:
    """Call it as you would `function`. `traces` and `plain_calls` count its slow calls."""

    def __init__(self, function: Callable[..., Any], backend: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.backend = backend
        self.traces = self.plain_calls = self._hits = 0
        self._gave_up = False
        self._variants: tuple[Variant, ...] = ()  # the last used comes first
        self._numbers: dict[str, Any] = {}
        self._varying: set[str] = set()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for variant in self._variants:
            result = variant.entry(variant.run, args, kwargs)
            if result is not MISS:
                self._hits += 1
                if variant is not self._variants[0]:
                    self._put_first(variant)
                break
        else:
            result = self._trace_and_call(args, kwargs)
        if result is PLAIN:
            self.plain_calls += 1
            return self.function(*args, **kwargs)
        return result

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else Bound(self, instance)

    @property
    def source(self) -> str:
        """The code that the last call ran."""
        if not self._variants:
            raise JitError("nothing is compiled until the first call, which shows the shapes")
        if self._variants[0].kernel is None:
            raise JitError("the last call needed the plain function, as when a graph is recorded")
        return self._variants[0].kernel.source

    def repeat(self, n: int, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function n times, and return its results stacked, with no graph."""
        if operator.index(n) < 1:
            raise ValueError(f"repeat needs at least one step, not {n}")
        chunks, previous = [], None
        while n:
            before, start = self.plain_calls, time.perf_counter()
            result = self(*args, **kwargs)
            seconds = time.perf_counter() - start
            chunks.append([np.stack([value]) for value in leaves(result)])
            n -= 1
            variant = self._variants[0] if self.plain_calls == before else None
            # A variant that has run twice in a row leaves the state as it likes to find it.
            while n and variant and variant is previous and variant.can_loop:
                wanted = min(n, max(1, int(CHUNK_SECONDS / max(seconds, 1e-9))))
                start = time.perf_counter()
                done = _run_chunk(variant, wanted, args, kwargs, chunks)
                n -= done
                self._hits += done
                if done < wanted:
                    break
                seconds = (time.perf_counter() - start) / done
            previous = variant
        columns = (np.concatenate(column) for column in zip(*chunks, strict=True))
        return map_leaves(
            lambda x: Tensor(next(columns)) if isinstance(x, Tensor) else next(columns), result
        )

    def _trace_and_call(self, args: Any, kwargs: Any) -> Any:
        if getattr(_tracer_thread, "active", False):
            return PLAIN  # inside another trace, which takes this function in
        if self.traces >= MAX_VARIANTS + (self._hits + self.plain_calls) // RETRY_EVERY:
            if not self._gave_up:
                self._gave_up = True
                warnings.warn(_TOO_MANY.format(self.traces), stacklevel=3)
            return PLAIN
        with _tracing:
            found, stand_in = survey((self.function, args, kwargs), self._varies)
            self.traces += 1
            _tracer_thread.active = True
            try:
                program, effects = trace(found, stand_in, getattr(self, "__name__", "step"))
            except JitError:
                raise
            except Exception as error:
                reason = None if isinstance(error, NeedsGraph) else str(error)
            else:
                program = optimise(program)
                backend = importlib.import_module(BACKENDS[self.backend], __package__)
                kernel = backend.compile_program(program)
                self._put_first(variant := compiled_variant(found, program, effects, kernel))
                result = variant.entry(variant.run, args, kwargs)
                return PLAIN if result is MISS else result
            finally:
                _tracer_thread.active = False
        # If the fault is the function's own, the plain call raises it. If not, it is the tracer's.
        self.plain_calls += 1
        result = self.function(*args, **kwargs)
        self._put_first(plain_variant(found))
        if reason is not None:
            warnings.warn(f"jit runs this function uncompiled, because {reason}", stacklevel=3)
        return result

    def _put_first(self, variant: Variant) -> None:
        others = [other for other in self._variants if other is not variant]
        self._variants = (variant, *others[: MAX_VARIANTS - 1])

    def _varies(self, label: str, number: Any) -> bool:
        """A number is compiled in as a constant, until it is seen to change."""
        if not same(self._numbers.setdefault(label, number), number):
            self._varying.add(label)
        return label in self._varying


class Bound:
    """A compiled method of one object."""

    def __init__(self, compiled: Compiled, instance: Any) -> None:
        self.function = functools.partial(compiled.function, instance)
        self._compiled, self._instance = compiled, instance

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(self._instance, *args, **kwargs)

    def repeat(self, n: int, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled.repeat(n, self._instance, *args, **kwargs)

    source = property(lambda self: self._compiled.source)
    traces = property(lambda self: self._compiled.traces)
    plain_calls = property(lambda self: self._compiled.plain_calls)


def _run_chunk(variant: Variant, n: int, args: Any, kwargs: Any, chunks: list[Any]) -> int:
    """Up to n steps behind one set of guards and one commit. Returns how many were taken."""
    done = 0

    def run(*inputs: Any) -> Any:
        nonlocal done
        assert variant.kernel is not None
        done, outputs, stacked = variant.kernel.loop(n, *inputs)
        if done:
            chunks.append(stacked)
        return outputs

    variant.entry(run, args, kwargs)
    return done
