"""Copy what a function reaches, so that a trace never touches the user's own objects.

In the copy, arrays are tracers, and so are the numbers that have been seen to vary. These are the
program's inputs. Everything else is assumed to stay as it is, and gets a guard that checks so.
"""

import collections
import contextlib
import enum
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.modes import grad_mode
from ..core.origin import in_a_call
from ..core.tensor import Tensor
from ..ops import Op, is_built_in
from ..symbolic.expr import Untraceable
from . import allowed
from .allowed import is_atom, is_engine, not_allowed
from .guards import Guards, Source
from .namespaces import Globals, Holder, ModuleCopy, Namespace
from .object_copies import ClassCopy, copy_class, copy_object, is_plain_class
from .random_draws import TracedGenerator
from .shared import Shared
from .stand_ins import stand_in
from .tensor_copy import TensorCopy
from .tracer import Tracer, with_read_only_inputs

MAX_VALUES = 50_000
DICTS = (dict, collections.OrderedDict, collections.defaultdict)


class NeedsPlainCall(Exception):
    """Through no fault of the user's, as when a graph crosses the function's boundary."""


class Wrapper:
    """A compiled function. Inside another's trace, it is its plain `function`."""

    function: Callable[..., Any]


class Capture(Guards):
    """`copy` guards a value, and returns what stands for it during the trace."""

    def __init__(self, varies: Callable[[str, Any], bool], joins: bool) -> None:
        super().__init__()
        self.varies = varies  # whether the number with this label has been seen to change
        self.joins = joins  # whether an optimizer may update its small parameters as one vector
        self.copies: dict[int, tuple[Any, Any, str]] = {}  # by id: the original, its copy, its name
        self.originals: dict[int, str] = {}  # by the id of a copy: the original's name in the code
        self.classes: dict[type, type] = {}
        self.cells: dict[int, types.CellType] = {}
        self.joined: list[Namespace] = []  # of the optimizers that were joined for the trace
        self.namespaces: list[Namespace] = []
        self.holders: list[Holder] = []
        self.tensors: list[TensorCopy] = []
        self.unlinked_views: list[tuple[Tensor, Tracer]] = []  # x[i] for a traced i, and its values
        self.first_calls: dict[str, None] = {}  # lines that do what a module's first call does
        self.uncalled: list[str] = []  # the modules whose first call this is
        self.sets_module_state = False  # whether it sets a module's attribute, outside any module
        self.generators: list[str] = []
        self.draws: list[str] = []
        self.refusal: Exception | None = None
        self.atoms: list[tuple[str, Any, Any]] = []  # each one's code, itself and its copy
        self.shared = Shared()
        self.count = 0

    def remember(self, error: Exception) -> Exception:
        """Python and NumPy swallow some errors, so the trace looks here when it has ended."""
        self.refusal = self.refusal or error
        return error

    def copy(self, value: Any, source: Source) -> Any:
        try:
            self.count += 1
            size = len(value) if type(value) in (list, tuple, *DICTS) else 0
            if self.count + size > MAX_VALUES:
                raise Untraceable(f"it reads over {MAX_VALUES:,} Python values; use arrays")
            if is_atom(value):
                return self.atom(value, source)
            if id(value) in self.copies:
                _, copy, local = self.copies[id(value)]
                if source.code != local:
                    self.guard(f"{source.code} is {local}")
                self.assumed.append((source, value))
                if type(copy) is TensorCopy and not value.name and source.label[-1] != "]":
                    copy._first.expr.name = source.label  # model.weight says more than params[0]
                return copy
            return self.first_copy(value, source)
        except Exception as error:
            self.remember(error)
            raise

    def keep(self, value: Any, copy: Any, local: str) -> Any:
        self.copies[id(value)] = value, copy, local
        self.originals[id(copy)] = local
        return copy

    def atom(self, value: Any, source: Source) -> Any:
        """A constant or, if it is a number that varies, an input."""
        is_number = type(value) in (int, float) or isinstance(value, np.integer | np.floating)
        if is_number and source.is_state:
            return self.input(value, source)
        copy = value
        # Whether a NaN is `in` a container depends on which object it is, so it is never an input.
        if is_number and value != value:
            self.guard_identity(value, source)
            self.assumed.append((source, value))
        elif is_number and self.varies(source.label, value):
            copy = self.input(value, source)
            if isinstance(value, float | np.floating):
                self.guard(f"{self.inputs[copy.expr]} == {self.inputs[copy.expr]}")
        else:
            self.guard_equal(value, source)
        if isinstance(value, enum.Enum):
            self.shared.watch(type(value), source.label)
        self.atoms.append((source.code, value, copy))
        return copy

    def first_copy(self, value: Any, source: Source) -> Any:
        kind = type(value)
        if kind is np.ndarray and value.dtype.kind in "fiub" and value.dtype.isnative:
            tracer = self.input(value, source)
            return self.keep(value, tracer, self.inputs[tracer.expr])
        if isinstance(value, _FIXED):
            local = self.guard_identity(value, source)
            copy = self.keep(value, self.fixed(value, local, source.label), local)
            if not isinstance(copy, (ModuleCopy, ClassCopy, *_SETTINGS)):
                self.shared.watch(copy, source.label)
            return copy
        local = self.guard_type(value, source)
        if kind is Tensor:
            self.guard(f"{local}.op {'is' if value.is_leaf else 'is not'} None")
            if not value.is_leaf:
                raise NeedsPlainCall
            self.tensors.append(TensorCopy(self, value, local, source))
            return self.keep(value, self.tensors[-1], local)
        if kind in (tuple, list, *DICTS) or allowed.is_data_only(kind):
            return self.container(value, local, source)
        if kind is set and all(map(is_atom, value)) and [*value.copy()] == [*value]:
            self.guard_equal((*value,), Source(f"(*{local},)", source.label))
            copy, items = value.copy(), dict.fromkeys(value)
            self.holders.append(Holder(source.label, items, lambda: dict.fromkeys(copy), _nowhere))
            return self.keep(value, copy, local)
        if kind is np.random.Generator:
            self.generators.append(local)
            return self.keep(value, TracedGenerator(value, local, self, self.draws), local)
        if kind is types.MethodType:
            owner = self.part(value, "__self__", local, source.label.rpartition(".")[0] or "self")
            function = self.part(value, "__func__", local, source.label)
            return self.keep(value, types.MethodType(function, owner), local)
        if isinstance(value, Wrapper):
            return self.part(value, "function", local, source.label)
        if is_plain_class(kind):
            return self.keep(value, copy_object(self, value, local, source.label), local)
        raise not_allowed(source.label, value)

    def part(self, value: Any, name: str, local: str, label: str) -> Any:
        return self.copy(getattr(value, name), Source(f"{local}.{name}", label))

    def container(self, value: Any, local: str, source: Source) -> Any:
        label, is_dict = source.label, isinstance(value, dict)
        keys = [*value] if is_dict else [*range(len(value))]
        copied_keys, codes = keys, [self.literal(key) for key in keys if type(key) in (int, str)]
        if is_dict and not source.is_state and all(type(key) is str for key in keys):
            self.guard(f"[*{local}] == {self.refer(keys, 'keys')}")
        else:
            self.guard(f"len({local}) == {len(value)}")
        if is_dict and not all(type(key) is str for key in keys):  # such as `velocity[tensor]`
            listed = self.load(f"[*{local}]", "keys")
            codes = [f"{listed}[{i}]" for i in range(len(keys))]
            named = zip(keys, codes, strict=True)
            copied_keys = [self.copy(key, Source(code, f"{label}.{code}")) for key, code in named]
        if not isinstance(value, tuple):
            copy = self.keep(value, value.copy(), local)
            source = source._replace(now=source.now or (lambda: copy))
        if type(value) is collections.defaultdict:
            copy.default_factory = self.part(value, "default_factory", local, label)
        items = {}
        for i, (key, copied, code) in enumerate(zip(keys, copied_keys, codes, strict=True)):
            name = f"{label}[{key if is_atom(key) else i!r}]"
            items[copied] = self.copy(value[key], source.item(local, copied, code, name))
        if isinstance(value, tuple):
            self.shared.watch(type(value), label)
            return self.keep(value, tuple.__new__(type(value), items.values()), local)
        copy.clear()
        copy.update(items) if is_dict else copy.extend(items.values())
        places = dict(zip(copied_keys, codes, strict=True))

        def store(key: Any, new: str) -> str | None:
            return f"{local}[{places[key]}] = {new}" if key in places else None

        def after() -> dict[Any, Any]:
            if is_dict and [*map(id, copy)] != [*map(id, items)]:
                raise Untraceable(f"it changes the keys of `{label}`; do that outside it")
            return dict(copy if is_dict else enumerate(copy))

        self.holders.append(Holder(label, items, after, store))
        return copy

    def fixed(self, value: Any, local: str, label: str) -> Any:
        """Code, which must stay the same object: a function, a class, a module or an op."""
        kind = type(value)
        if allowed.is_pure(value):
            return stand_in(value, self.tape)
        if kind is types.FunctionType and (is_engine(value) or allowed.is_users(value)):
            return self.python_function(value, local, label)
        if kind is types.ModuleType:
            return ModuleCopy(value, self.globals(vars(value)), label)
        if isinstance(value, type) and is_plain_class(value):
            return copy_class(self, value)
        if isinstance(value, type) and (is_engine(value) or allowed.is_data_only(value)):
            return value
        if kind in (grad_mode, np.errstate, np.finfo) or (kind is Op and is_built_in(value)):
            return value
        if kind is Op:
            return self.op(value, local, label)
        if kind is functools.partial:
            f, args, named = (
                self.part(value, n, local, label) for n in ("func", "args", "keywords")
            )
            return functools.partial(f, *args, **named)
        if kind in (staticmethod, classmethod):
            return kind(self.part(value, "__func__", local, label))
        if kind is property:
            get, put = (f and self.when_called(f, label) for f in (value.fget, value.fset))
            return property(get, put)
        if kind is functools.cached_property:
            cached = functools.cached_property(self.part(value, "func", local, label))
            cached.attrname = value.attrname
            return cached
        raise not_allowed(label, value)

    def constant(self, value: Any, label: str) -> Any:
        """The copy of a value that nobody can swap for another."""
        return self.copy(value, Source(self.refer(value, label), label))

    def when_called(self, function: Callable[..., Any], label: str) -> Callable[..., Any]:
        return lambda *args: self.constant(function, label)(*args)

    def op(self, op: Op, local: str, label: str) -> Op:
        forward, rules, backward = (
            self.part(op, name, local, f"{label}.{name}")
            for name in ("forward", "vjps", "backward")
        )
        if forward is op.forward and all(map(is_engine, filter(None, [*(rules or ()), backward]))):
            return op
        copy = Op.__new__(Op)
        vars(copy).update(vars(op), forward=forward)
        copy.vjps = rules and [rule and with_read_only_inputs(rule) for rule in rules]
        copy.backward = backward and with_read_only_inputs(backward)
        return copy

    def globals(self, real: dict[str, Any]) -> Namespace:
        found = (space for space in self.namespaces if space.real is real)
        space = next(found, None)
        return Globals(self, real, "") if space is None else space

    def python_function(self, f: Any, local: str, label: str) -> Any:
        if is_engine(f):
            return self.engine_function(f, label)
        self.guard(f"{local}.__code__ is {self.refer(f.__code__, 'code')}")
        allowed.check_code(f.__code__)
        if allowed.compares_identity(f.__code__):
            self.tape.compare_identities()
        cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
        new = {name: cell for name, cell in cells.items() if id(cell) not in self.cells}
        self.cells |= {id(cell): types.CellType() for cell in new.values()}
        closure = tuple(self.cells[id(cell)] for cell in cells.values())
        copy = types.FunctionType(
            f.__code__, self.globals(f.__globals__), f.__name__, None, closure
        )
        self.keep(f, copy, local)  # before its parts, which may lead back to it
        for name, cell in new.items():
            self.fill(cell, name)
        for name in "__defaults__", "__kwdefaults__":
            if getattr(f, name):
                setattr(copy, name, self.part(f, name, local, f"{label}.{name}"))
        copy.__dict__ = attributes = Namespace(self, vars(f), f"{local}.__dict__", f"{label}.")
        for name in vars(f).keys() - {"__wrapped__"}:
            _ = name in attributes  # which copies it
        return copy

    def fill(self, cell: types.CellType, name: str) -> None:
        copy, code = self.cells[id(cell)], f"{self.refer(cell, 'cell')}.cell_contents"
        for value in _contents(cell).values():
            copy.cell_contents = self.copy(value, Source(code, name, lambda: copy.cell_contents))
        after = functools.partial(_contents, copy)
        self.holders.append(Holder(name, after(), after, lambda _, new: f"{code} = {new}"))

    def engine_function(self, f: Any, label: str) -> Any:
        """It runs as it is, but what it closes over may be the user's, as in `grad(loss)`."""
        if "rng" in inspect.signature(f).parameters:
            raise Untraceable(f"it calls `{label}`, which draws at random; call that outside it")
        originals, closure = f.__closure__ or (), []
        for name, cell in zip(f.__code__.co_freevars, originals, strict=True):
            value = None if name == "__class__" else _contents(cell).get("value")
            fixed = is_atom(value) or value is f
            copy = value if fixed else self.constant(value, name)
            closure.append(cell if copy is value else types.CellType(copy))
        if all(a is b for a, b in zip(closure, originals, strict=True)):
            return f
        copy = types.FunctionType(
            f.__code__, f.__globals__, f.__name__, f.__defaults__, (*closure,)
        )
        copy.__kwdefaults__ = f.__kwdefaults__
        return copy

    def note_use(self, module: Any, method: str) -> None:
        """A module's first call labels its parameters. The compiled call does that for it."""
        self.sets_module_state |= method == "__setattr__" and not in_a_call()
        if method == "__call__" and isinstance(space := vars(module), Namespace):
            space.preset("_called", True)
            space.preset("_module_path", "")  # which only the study tools read
            local = self.originals[id(module)]
            self.first_calls[f"if not {local}._called: {local}._label()"] = None
            if not space.real.get("_called"):
                self.uncalled.append(local)

    def guard_aliases(self) -> None:
        """Guard that what were separate objects still are, wherever the function could tell."""
        dicts = [id(space.real) for space in self.namespaces]
        if len({*dicts} - self.copies.keys()) < len(dicts):
            raise Untraceable("it reaches one dict of variables or attributes in two ways")
        if self.tape.compares_identity and self.atoms:
            codes, values, copies = zip(*self.atoms, strict=True)
            pattern = self.refer(_identities, "identities")
            self.guard(f"{pattern}({', '.join(codes)}) == {_identities(*values)}")
            if _identities(*copies) != _identities(*values):
                raise NeedsPlainCall

        def matters(value: Any) -> bool:
            if type(value) in (np.ndarray, np.random.Generator, tuple):
                return self.tape.compares_identity
            return not isinstance(value, (*_FIXED, types.MethodType))

        self.guard_distinct((x, local) for x, _, local in self.copies.values() if matters(x))

    def release(self) -> None:
        """Break the cycles among the copies, which would keep every traced array alive."""
        for space in self.namespaces:
            space.clear()
            space.before.clear()
        vars(self).clear()


_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, type(np.sum), np.ufunc, Op)
_WRAPPERS = (functools.partial, staticmethod, classmethod, property, functools.cached_property)
_SETTINGS = (grad_mode, np.errstate, np.finfo, types.NotImplementedType)
_FIXED = (type, types.ModuleType, *_FUNCTIONS, *_WRAPPERS, *_SETTINGS)


def _identities(*values: object) -> list[int]:
    """For each value, the position of the first that is the same object."""
    first: dict[int, int] = {}
    return [first.setdefault(id(value), i) for i, value in enumerate(values)]


def _contents(cell: types.CellType) -> dict[str, Any]:
    with contextlib.suppress(ValueError):  # the variable is not set yet
        return {"value": cell.cell_contents}
    return {}


def _nowhere(key: Any, value: str) -> None:
    return None
