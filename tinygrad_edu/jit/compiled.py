"""The compiled function: find a variant that applies, trace a new one, or call the plain one."""

import functools
import importlib
import importlib.util
import operator
import threading
import time
import types
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

import numpy as np

from ..core.tensor import Tensor
from ..nested import map_leaves
from ..symbolic.expr import Untraceable
from .allowed import same
from .capture import Capture, NeedsPlainCall, Wrapper
from .effects import is_numeric, numeric_leaves
from .guards import MISS
from .passes import optimise
from .trace import trace
from .variant import PLAIN, Variant, compiled_variant, plain_variant

P = ParamSpec("P")
R = TypeVar("R")

BACKENDS = {"numpy": ".emit", "numba": ".native"}
MAX_VARIANTS = 16  # after that many traces, it takes RETRY_EVERY calls to earn another
RETRY_EVERY = 200
CHUNK_SECONDS = 0.25  # how long `repeat` runs between commits, and so the wait after Ctrl-C

_TOO_MANY = (
    "it has been traced {} times. Each new shape, object or way through its branches needs a "
    "trace; pass in arrays of one shape"
)

_compiling = threading.Lock()  # the native back end has one compiler for all threads


class JitError(TypeError):
    """There is no compiled code to show."""


@overload
def jit(function: Callable[P, R], backend: str = "numpy") -> "Compiled[P, R]": ...
@overload
def jit(*, backend: str = "numpy") -> Callable[[Callable[P, R]], "Compiled[P, R]"]: ...
def jit(function: Callable[..., Any] | None = None, backend: str = "numpy") -> Any:
    """Compile a training step, or any function of tensors and arrays.

    >>> import tinygrad_edu as tg
    >>> slope = jit(tg.grad(tg.norm))
    >>> slope(np.array([3.0, 4.0]))
    array([0.6, 0.8])

    Write `@jit`, `@jit(backend="numba")` or `jit(f)`.
    """
    if backend not in BACKENDS:
        raise ValueError(f'backend must be "numpy" or "numba", not {backend!r}')
    if backend == "numba" and not importlib.util.find_spec("llvmlite"):
        raise ImportError('this back end needs the extra "fast": pip install llvmlite')
    if function is None:
        return functools.partial(jit, backend=backend)
    if not callable(function):
        raise TypeError(f"jit takes a function, not {type(function).__name__}")
    return Compiled(function, backend)


class Compiled(Wrapper, Generic[P, R]):
    """Call it as you would `function`. `traces` and `plain_calls` count its slow calls."""

    def __init__(self, function: Callable[P, R], backend: str) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.backend = backend
        self.traces = self.plain_calls = self._hits = 0
        self._warned = False
        self._joins = True
        self._variants: tuple[Variant, ...] = ()  # the most recently used come first
        self._last: Variant | None = None
        self._numbers: dict[str, Any] = {}
        self._varying: set[str] = set()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: Any
        for variant in self._variants:
            result = variant.entry(variant.run, args, kwargs)
            if result is not MISS:
                self._hits += 1
                if variant is not self._last:
                    self._put_first(variant)
                break
        else:
            result = self._trace_and_call(args, kwargs)
        if result is PLAIN:
            self.plain_calls += 1
            result = self.function(*args, **kwargs)
        return result  # type: ignore[no-any-return]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        binds = instance is not None and isinstance(self.function, types.FunctionType | Compiled)
        return Bound(self, instance) if binds else self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy wraps the copy of the function's object, and makes its own traces."""
        return jit, (self.function, self.backend)

    @property
    def source(self) -> str:
        """The code that the last call ran."""
        if self._last is None:
            raise JitError("nothing is compiled until the first call, which shows the shapes")
        if self._last.kernel is None:
            raise JitError("the last call needed the plain function, as when a graph is recorded")
        return self._last.kernel.source

    def repeat(self, n: int, /, *args: Any, **kwargs: Any) -> Any:
        """Call the function n times, and return its results stacked, with no graph."""
        if operator.index(n) < 1:
            raise ValueError(f"repeat needs at least one step, not {n}")
        chunks, previous = [], None
        while n:
            before, start = self.plain_calls, time.perf_counter()
            result = self(*args, **kwargs)
            seconds = time.perf_counter() - start
            chunks.append([np.stack([value]) for value in numeric_leaves(result)])
            n -= 1
            variant = self._last if self.plain_calls == before else None
            # A variant that has run twice in a row leaves a state that passes its own guards.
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

        def stacked(x: Any) -> Any:
            if not is_numeric(x):
                return x
            return Tensor(next(columns)) if isinstance(x, Tensor) else next(columns)

        return map_leaves(stacked, result)

    def _trace_and_call(self, args: Any, kwargs: Any) -> Any:
        if self.traces >= MAX_VARIANTS + (self._hits + self.plain_calls) // RETRY_EVERY:
            self._warn(_TOO_MANY.format(self.traces))
            return PLAIN
        self.traces += 1
        capture = Capture(self._varies, self._joins)
        try:
            program, effects = trace(capture, self.function, args, kwargs)
        except Exception as error:
            reason, variant = _reason(capture.refusal or error), plain_variant(capture)
        else:
            if not all(space["_joined"] for space in capture.joined):
                # It would join an optimizer's state only to separate it again, on every call.
                self._joins, self.traces = False, self.traces - 1
                return self._trace_and_call(args, kwargs)
            program = optimise(program)
            backend = importlib.import_module(BACKENDS[self.backend], __package__)
            with _compiling:
                kernel = backend.compile_program(program)
            variant = compiled_variant(capture, program, effects, kernel)
        capture.release()
        if variant.kernel:
            self._put_first(variant)
            result = variant.entry(variant.run, args, kwargs)
            return PLAIN if result is MISS else result
        # If the fault is the function's own, the plain call raises it. If not, it is the tracer's.
        self.plain_calls += 1
        result = self.function(*args, **kwargs)
        self._put_first(variant)
        if reason is not None:
            self._warn(reason)
        return result

    def _warn(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"jit runs this function uncompiled, because {reason}", stacklevel=4)

    def _put_first(self, variant: Variant) -> None:
        """Plain variants stay behind: their guards stop where the trace did, so they match more."""
        others = [other for other in self._variants if other is not variant]
        ordered = sorted([variant, *others[: MAX_VARIANTS - 1]], key=lambda x: x.kernel is None)
        self._variants, self._last = tuple(ordered), variant

    def _varies(self, label: str, number: Any) -> bool:
        """A number is compiled in as a constant, until it is seen to change."""
        if not same(self._numbers.setdefault(label, number), number):
            self._varying.add(label)
        return label in self._varying


class Bound(Wrapper):
    """A compiled method of one object."""

    def __init__(self, compiled: Compiled[..., Any], instance: Any) -> None:
        self.function = types.MethodType(compiled.function, instance)
        self._compiled, self._instance = compiled, instance

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled(self._instance, *args, **kwargs)

    def repeat(self, n: int, /, *args: Any, **kwargs: Any) -> Any:
        return self._compiled.repeat(n, self._instance, *args, **kwargs)

    source = property(lambda self: self._compiled.source)
    traces = property(lambda self: self._compiled.traces)
    plain_calls = property(lambda self: self._compiled.plain_calls)


def _reason(error: Exception) -> str | None:
    """What to tell the user of a trace that failed, if anything."""
    if isinstance(error, NeedsPlainCall):
        return None
    if isinstance(error, Untraceable):
        return str(error)
    return f"tracing it raised {type(error).__name__}: {error}"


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
