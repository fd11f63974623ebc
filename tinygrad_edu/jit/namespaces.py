"""Copies of globals and attributes, in which each name is copied when it is first read.

So the guards cover exactly what the function read, and what it never read may be anything.
"""

from __future__ import annotations

import builtins
import functools
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ..symbolic.expr import Untraceable
from .allowed import is_users
from .guards import Source

if TYPE_CHECKING:
    from .capture import Capture


class Holder(NamedTuple):
    """Something that the function may store values in. What differs afterwards was stored."""

    label: str
    before: Mapping[Any, Any]
    after: Callable[[], Mapping[Any, Any]]
    store: Callable[[Any, str], str | None]  # the line that stores at a key, if that is possible


class Namespace(dict[str, Any]):
    """The copy of a module's globals, or of an object's attributes."""

    def __init__(self, capture: Capture, real: dict[str, Any], local: str, prefix: str) -> None:
        self.capture, self.real, self.local, self.prefix = capture, real, local, prefix
        self.before: dict[str, Any] = {}
        self.state_names: tuple[str, ...] = ()
        self.store: Callable[[str, str], str | None] = lambda name, x: f"{local}[{name!r}] = {x}"
        capture.namespaces.append(self)
        capture.holders.append(
            Holder(prefix, self.before, lambda: dict(dict.items(self)), lambda *x: self.store(*x))
        )

    def preset(self, name: str, value: Any) -> None:
        self[name] = self.before[name] = value

    def __contains__(self, name: Any) -> bool:
        """Whether the name is set. Asking is what copies it, or guards that it is missing."""
        if dict.__contains__(self, name):
            return True
        if name not in self.real:
            self.capture.guard(f"{name!r} not in {self.local}")
            return False
        now = functools.partial(dict.get, self, name)
        source = Source(
            f"{self.local}[{name!r}]", self.prefix + name, now, name in self.state_names
        )
        self.preset(name, self.capture.copy(self.real[name], source))
        return True

    def __missing__(self, name: str) -> Any:
        if name in self:
            return dict.__getitem__(self, name)
        raise KeyError(name)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401 (which would recur)

    def __iter__(self) -> Iterator[str]:
        self.capture.guard(f"[*{self.local}] == {self.capture.refer([*self.real], 'names')}")
        return iter([name for name in {**self.real, **dict(dict.items(self))} if name in self])

    def keys(self) -> Any:
        return dict.fromkeys([*iter(self)]).keys()

    def items(self) -> Any:
        return {name: self[name] for name in self}.items()

    def values(self) -> Any:
        return [self[name] for name in self]

    def __len__(self) -> int:
        return len(self.keys())


class Globals(Namespace):
    """A function's globals, behind which lie the builtins."""

    def __init__(self, capture: Capture, real: dict[str, Any], prefix: str) -> None:
        super().__init__(capture, real, capture.refer(real, "space"), prefix)
        self.preset("__name__", real.get("__name__"))
        self.preset("__builtins__", {"__import__": self._import})

    def __missing__(self, name: str) -> Any:
        if name in self:
            return dict.__getitem__(self, name)
        code = f"{self.capture.refer(vars(builtins), 'builtins')}[{name!r}]"
        return self.capture.copy(vars(builtins)[name], Source(code, name))

    def _import(self, name: str, _: Any, __: Any, names: Any = (), level: int = 0) -> Any:
        module = __import__(name, self.real, None, names, level)
        if names == []:  # this comes from C code; an import statement passes None or a tuple
            return module
        code = f"{self.capture.refer(sys.modules, 'modules')}[{module.__name__!r}]"
        return self.capture.copy(module, Source(code, module.__name__))


class ModuleCopy:
    """Stands for a Python module. Its attributes are its functions' globals."""

    def __init__(self, module: types.ModuleType, space: Namespace, label: str) -> None:
        vars(self).update(parts=(module, space, label))

    __class__ = property(lambda self: types.ModuleType)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__"):
            return object.__getattribute__(self, name)
        module, space, label = vars(self)["parts"]
        if not is_users(module):
            getattr(module, name)  # a library may load its parts on first use
        prefix, space.prefix = space.prefix, f"{label}."
        found, space.prefix = name in space, prefix
        if not found:
            raise Untraceable(f"it uses `{label}.{name}`, which the module computes or lacks")
        return space[name]

    def __repr__(self) -> str:
        return repr(vars(self)["parts"][0])

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self)["parts"][1][name] = value
