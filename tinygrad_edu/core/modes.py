"""Whether ops are recorded. Each thread has its own mode."""

import functools
import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from typing import Any, TypeVar, cast, overload

F = TypeVar("F", bound=Callable[..., Any])

recording = ContextVar("recording", default=True)
# The blocks that this thread is in, each with the mode to go back to.
_blocks: ContextVar[tuple[tuple[object, bool], ...]] = ContextVar("blocks", default=())


class grad_mode:
    """Turns recording on or off, in a `with` block or in a function that it decorates."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def __enter__(self) -> None:
        _blocks.set((*_blocks.get(), (self, recording.get())))
        recording.set(self.enabled)

    def __exit__(self, *error: object) -> None:
        blocks = _blocks.get()
        for i in reversed(range(len(blocks))):  # the last, unless a generator paused in another
            if blocks[i][0] is self:
                recording.set(blocks[i][1])
                _blocks.set(blocks[:i] + blocks[i + 1 :])
                return

    def __call__(self, function: F) -> F:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def await_call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            return (yield from self._resumed(function(*args, **kwargs)))

        if inspect.isgeneratorfunction(function):
            return cast(F, functools.wraps(function)(iterate))
        wrapper = await_call if inspect.iscoroutinefunction(function) else call
        return cast(F, functools.wraps(function)(wrapper))

    def _resumed(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """The generator runs in this mode, and its caller in its own between the yields."""
        resume: Callable[[Any], Any] = generator.send
        message = None
        while True:
            try:
                with self:
                    item = resume(message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield item)
            except BaseException as error:  # close() and throw() must reach the generator too
                resume, message = generator.throw, error


@overload
def no_grad(function: F) -> F: ...
@overload
def no_grad() -> grad_mode: ...
def no_grad(function: F | None = None) -> F | grad_mode:
    """Record no graph, in a `with no_grad():` block or a function marked `@no_grad()`.

    A generator that pauses inside the block leaves recording off for its caller, as in PyTorch
    and as `@contextmanager` needs. To avoid that, mark the generator with `@no_grad()`.
    """
    return grad_mode(False) if function is None else grad_mode(False)(function)
