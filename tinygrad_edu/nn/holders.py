"""Look inside whatever a module keeps its layers and arrays in, besides lists, tuples and dicts."""

import contextlib
import dataclasses
import dis
import functools
import sys
import types
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Mapping, Sequence, Set, ValuesView
from typing import Any

import numpy as np

from .. import nested
from ..ops.op import Op, Recorder

_CLOSED = (Recorder, Op, type, types.ModuleType)  # the search does not look inside these
_PLAIN_VALUES = {int, float, bool, str, bytes, type(None)}
FUNCTIONS = (types.FunctionType, types.MethodType, functools.partial)


def is_record(value: object) -> bool:
    """Whether `value` is there only to hold data, so that its arrays belong to the module."""
    kinds = (list, tuple, dict, deque, UserDict, UserList, types.SimpleNamespace)
    return isinstance(value, kinds) or dataclasses.is_dataclass(type(value))


def without_plain_values(held: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    """Leave out numbers and strings, so that a large vocabulary does not slow a search."""
    return held and {key: x for key, x in held.items() if type(x) not in _PLAIN_VALUES}


def items(value: object) -> Mapping[Any, Any] | None:
    """What a list, tuple or dict holds. Saved paths count the fields of a named tuple too."""
    held = dict(enumerate(value)) if isinstance(value, tuple) else nested.children(value)
    return without_plain_values(held)


def contents(value: Any) -> Mapping[Any, Any] | None:
    """What an object holds, by key, position or name."""
    if (held := items(value)) is not None or isinstance(value, _CLOSED):
        return held
    if isinstance(value, UserDict | ChainMap | types.MappingProxyType):
        return without_plain_values(value)
    if isinstance(value, deque | UserList | Set | ValuesView):
        return items(list(value))
    if isinstance(value, np.ndarray):
        return items(list(value.flat)) if value.dtype == object else None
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
    return declared(value) | getattr(value, "__dict__", {})


def declared(value: object) -> dict[str, Any]:
    """The attributes that `vars` leaves out: slots, and those set in the body of a class."""
    found = {}
    for base in reversed(value.__class__.__mro__[:-1]):
        for name, member in vars(base).items():
            if type(member) is types.FunctionType or name.startswith("__"):
                continue
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base):
                found[name] = getattr(value, name, None)
            elif not hasattr(type(member), "__get__"):  # as a property has
                found[name] = member
    return found


def _captured(function: types.FunctionType) -> dict[str, Any]:
    """The variables of a closure, its default arguments and, for a lambda, its globals."""
    captured = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
    if function.__name__ == "<lambda>":  # in a script, `lambda x: layer(x)` reads a global
        for instruction in dis.get_instructions(function):
            if instruction.opname == "LOAD_GLOBAL":
                captured[instruction.argval] = function.__globals__.get(instruction.argval)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            captured[name] = cell.cell_contents
    return captured


def replace(record: Any, path: nested.Path, value: object) -> Any:
    """`record`, with `value` at `path`. It is changed in place, unless it is a tuple."""
    if not path:
        return value
    key, indexed = path[0], isinstance(record, Mapping | Sequence)
    value = replace(record[key] if indexed else getattr(record, str(key)), path[1:], value)
    if isinstance(record, tuple):
        new = [value if i == key else x for i, x in enumerate(record)]
        return getattr(record, "_make", type(record))(new)
    if indexed:
        record[key] = value
    else:
        object.__setattr__(record, str(key), value)
    return record
