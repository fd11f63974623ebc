"""Look inside whatever a module keeps its layers and arrays in, besides lists, tuples and dicts."""

import contextlib
import dataclasses
import functools
import sys
import types
from collections import UserDict, UserList, deque
from collections.abc import Mapping, Sequence, Set
from typing import Any

import numpy as np

from .. import nested
from ..ops.op import Op, Recorder

_CLOSED = (Recorder, Op, type, types.ModuleType)


def is_record(value: object) -> bool:
    """Whether `value` is there only to hold data, so that its arrays belong to the module."""
    kinds = (list, tuple, dict, deque, UserDict, UserList, types.SimpleNamespace)
    return isinstance(value, kinds) or dataclasses.is_dataclass(type(value))


def items(value: object) -> Mapping[Any, Any] | None:
    """What a list, tuple or dict holds. Saved paths count the fields of a named tuple too."""
    return dict(enumerate(value)) if isinstance(value, tuple) else nested.children(value)


def contents(value: Any) -> Mapping[Any, Any] | None:
    """What an object holds, by key, position or name."""
    if (held := items(value)) is not None or isinstance(value, _CLOSED):
        return held
    if isinstance(value, UserDict | types.MappingProxyType):
        return value
    if isinstance(value, deque | UserList | Set):
        return dict(enumerate(value))
    if isinstance(value, np.ndarray):
        return dict(enumerate(value.flat)) if value.dtype == object else None
    if isinstance(value, types.FunctionType):
        return _captured(value)
    if isinstance(value, types.MethodType):
        return {"self": value.__self__}
    if isinstance(value, functools.partial):
        return {"func": value.func, "args": value.args, **value.keywords}
    if (wrapped := getattr(value, "__dict__", {}).get("__wrapped__")) is not None:
        return {"function": wrapped}  # as jit(layer) is
    # A logger, a thread or the like leads to half of the program, and is nobody's layer.
    home = value.__class__.__module__.partition(".")[0]
    if home == "numpy" or (home in sys.stdlib_module_names and home not in ("types", "argparse")):
        return None
    slots = [
        name
        for base in type(value).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base)
    ]
    return {name: getattr(value, name, None) for name in slots} | getattr(value, "__dict__", {})


def _captured(function: types.FunctionType) -> dict[str, Any]:
    """The variables of a closure, and its default arguments."""
    captured = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            captured[name] = cell.cell_contents
    return captured


def replace(holder: Any, key: Any, array: object) -> None:
    """Put `array` in the place of the one that a record or a module holds under `key`."""
    if isinstance(holder, tuple):
        holder[key][...] = array
    elif isinstance(holder, Mapping | Sequence):
        holder[key] = array  # type: ignore[index]
    else:
        object.__setattr__(holder, key, array)
