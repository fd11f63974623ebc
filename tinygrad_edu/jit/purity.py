"""What a function's code can read, and which of those things no guard can watch."""

import dis
import enum
import functools
import itertools
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class JitError(TypeError):
    """The function depends on something that can change without jit seeing it."""


_TEXT = {"str", "repr", "format", "FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"}


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    stored: frozenset[str]  # the attributes that it sets
    imports: frozenset[str]
    opcodes: frozenset[str]


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    """The names that a function uses, with those of the functions defined inside it."""
    instructions = list(dis.get_instructions(code))

    def after(*endings: str) -> frozenset[str]:
        return frozenset(i.argval for i in instructions if i.opname.endswith(endings))

    # An import is preceded by its number of leading dots, and then by the names to take from it.
    arguments = [i for i in instructions if i.opname != "EXTENDED_ARG"]
    imports = [
        "." * dots.argval + i.argval
        for dots, i in zip(arguments, arguments[2:], strict=False)
        if i.opname == "IMPORT_NAME"
    ]
    variables, attributes = after("_GLOBAL", "LOAD_NAME"), after("_ATTR", "_METHOD", "IMPORT_FROM")
    opcodes = frozenset(i.opname for i in instructions)
    makes_text = not _TEXT.isdisjoint(variables | attributes | opcodes)
    own = Names(
        variables,
        attributes | {"__repr__"} if makes_text else attributes,
        after("STORE_ATTR"),
        frozenset(imports),
        opcodes,
    )
    inner = [names_in(c) for c in code.co_consts if isinstance(c, types.CodeType)]
    return Names(*(first.union(*rest) for first, *rest in zip(own, *inner, strict=True)))


def catching_parts(code: types.CodeType) -> Iterator[types.CodeType]:
    """The function, and those defined inside it, if they may go on after an error."""
    names, opcodes = names_in(code), [i.opname for i in dis.get_instructions(code)]
    bare = ("PUSH_EXC_INFO", "POP_TOP") in itertools.pairwise(opcodes)  # `except:`
    if bare or "CHECK_EXC_MATCH" in opcodes or "suppress" in names.globals | names.attributes:
        yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from catching_parts(inner)


# Code from these packages gives the same result for the same arguments, bar the names below.
_TRUSTED = {"numpy", "math", "operator", "_operator", "functools", "_functools", "itertools"}
_TRUSTED |= {"builtins", "contextlib", "typing", "abc", "copy", "enum", "tinygrad_edu"}
_TRUSTED |= {"scipy.special", "scipy.linalg", "importlib"}

_RANDOM = "random numbers; draw them outside the function and pass them in"
_COMPUTED = "an attribute or a variable whose name is computed; write the name out"
_OUTSIDE = "input or output, which would happen only once; do that outside the function"
_UNSAFE = {
    "random": _RANDOM,
    "getattr setattr hasattr delattr vars dir globals locals": _COMPUTED,
    "eval exec __import__ import_module reload attrgetter methodcaller": _COMPUTED,
    "print input open breakpoint explain draw derive": _OUTSIDE,
    "load loadtxt genfromtxt fromfile memmap save savez savez_compressed savetxt": _OUTSIDE,
    "datetime64": "a clock; pass the time in",
    "type": "the type of a value that may be traced; use isinstance",
    "id": "an address; compare with `is`",
}
_UNSAFE_NAMES = {name: reason for names, reason in _UNSAFE.items() for name in names.split()}
UNSAFE_ATTRIBUTES = {"__dict__", "__globals__", "__getattribute__", "__closure__"}

# Methods that no use of an existing object calls, so what they read does not matter.
LIFECYCLE = {"__init__", "__post_init__", "__new__", "__init_subclass__", "__del__", "__repr__"}
LIFECYCLE |= {"__replace__", "__annotate__", "__annotate_func__"}

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, types.EllipsisType)


def is_atom(value: Any) -> bool:
    """Whether a value can never change."""
    if type(value) is slice:
        return all(map(is_atom, (value.start, value.stop, value.step)))
    if type(value) is frozenset:
        return all(map(is_atom, value))
    if isinstance(value, np.generic | np.dtype | enum.Enum | types.GenericAlias | types.UnionType):
        return True
    return type(value) in (*_ATOMS, object)


def same(a: Any, b: Any) -> bool:
    """Whether two atoms act alike. 1, 1.0 and True do not, nor do 0.0 and -0.0."""
    return type(a) is type(b) and repr(a) == repr(b) and bool(a == b or a != a)


def home(value: Any) -> str:
    """The module that really defines a module, function or class, whatever a decorator says."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__"))
    return str(getattr(value, "__module__", None))


def is_trusted(value: Any) -> bool:
    parts = home(value).split(".")
    return parts[0] in _TRUSTED or ".".join(parts[:2]) in _TRUSTED


def is_library_code(value: Any) -> bool:
    """A module, class or function of a trusted package, such as len or np.sum."""
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None) and is_trusted(value)
    if isinstance(value, types.ModuleType | types.FunctionType | type):
        return is_trusted(value)
    return type(value) is type(np.sum)


def is_random(value: Any) -> bool:
    return not {"random", "_random"}.isdisjoint(home(value).split("."))


def refuse(label: str, reason: str) -> JitError:
    return JitError(f"jit cannot compile a function that uses `{label}`: that is {reason}")


def check_trusted(value: Any, label: str, attributes: frozenset[str]) -> None:
    """Refuse the few parts of a trusted package that are not functions of their arguments."""
    if home(value).startswith("numpy.random"):
        raise refuse(label, _RANDOM)
    if isinstance(value, types.ModuleType):
        for name in sorted(attributes & _UNSAFE_NAMES.keys() & set(dir(value))):
            raise refuse(f"{label}.{name}", _UNSAFE_NAMES[name])
    elif (name := getattr(value, "__name__", "")) in _UNSAFE_NAMES:
        raise refuse(label, _UNSAFE_NAMES[name])


def unwatchable(value: Any, label: str) -> JitError:
    """The error for an object whose state is hidden, such as a clock or an iterator."""
    owner = getattr(value, "__self__", value)
    kind = type(owner)
    if is_random(kind):
        return refuse(label, _RANDOM)
    if hasattr(kind, "__next__"):
        return refuse(label, "an iterator; call next outside the function and pass the item in")
    what = f"from the module {home(owner)}" if kind is types.ModuleType else f"a {kind.__name__}"
    return refuse(label, f"{what}, which can change unseen; pass in arrays, tensors or numbers")
