"""Module: finds the parameters among its attributes, and saves and loads its state."""

import reprlib
import warnings
from collections.abc import Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, Self, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import nested
from ..core import buffer
from ..core.coerce import snapshot
from ..core.engine import topological_order
from ..core.hints import GradientError
from ..core.origin import in_a_call, run_as
from ..core.tensor import Tensor
from ..core.writes import refuse_to_cut
from ..nested import Path, dotted
from . import holders

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T", covariant=True)

_BOOKKEEPING = ("_called", "_module_path", "_state_paths")


class _Place(NamedTuple):
    """Where a module holds a tensor, an array or a number."""

    value: Any
    module: "Module"
    path: Path  # within that module


def _is_parameter(x: object) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_leaf and (x.requires_grad or x.frozen)


def _is_array(x: object) -> bool:
    """Arithmetic turns a 0-d array into a NumPy number, so those count too."""
    return isinstance(x, Tensor) or (
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiubc"
    )


# Each of these three says what `nested.walk` may look into.


def _in_containers(value: object) -> Mapping[Any, Any] | None:
    return value._children() if isinstance(value, Module) else holders.items(value)


def _in_records(value: object) -> Mapping[Any, Any] | None:
    is_record = holders.is_record(value) and not isinstance(value, Module)
    return holders.contents(value) if is_record else None


def _anywhere(value: object) -> Mapping[Any, Any] | None:
    if isinstance(value, Module):
        unset = {k: x for k, x in holders.declared(value).items() if k not in vars(value)}
        return holders.without_plain_values({**unset, **value._children()})
    return None if isinstance(value, Tensor) else holders.contents(value)


class _Forward(Protocol[P, T]):
    """Gives a call of a module the signature of its `forward`, for type checkers."""

    _called: bool
    _module_path: str

    def _label(self) -> None: ...
    def forward(self, *args: P.args, **kwargs: P.kwargs) -> T: ...


class Module:
    """Subclass it, keep tensors and other modules in attributes, and write `forward`.

    A parameter is a leaf that requires a gradient, or did until you froze it. Whatever the
    attributes hold is searched too: lists, dicts, other objects and closures.
    """

    training = True  # until eval()
    _shown: tuple[str, ...] = ()  # the attributes that repr shows
    _called = False
    _module_path = ""  # its place in the model that it is part of
    _state_paths: frozenset[str] | None = (
        None  # where it held arrays or numbers before its first call
    )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What a call of the module computes."""
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def __call__(self: _Forward[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run `forward`."""
        if not self._called:
            self._label()
        return run_as(type(self).__name__, self._module_path, self.forward, args, kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if _is_parameter(vars(self).get(name)) and value is not None and not _is_parameter(value):
            raise TypeError(
                f"`{name}` is a parameter, and this value would never be trained. To change its "
                f"values write {name}.data = ..., and to freeze it {name}.requires_grad = False."
            )
        super().__setattr__(name, value)
        if self._state_paths is None or in_a_call():
            return
        # An array that is set from outside `forward` is state, even after the first call.
        if any(_is_array(x) for _, x in nested.walk(value, _in_records)):
            paths = [dotted(path) for path, _ in self._values() if path[0] == name]
            super().__setattr__("_state_paths", self._state_paths.union(paths))

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        own, layers = [], self._layers()
        inner = tuple(f"{path}." for path in layers)
        for path, x in self._members():
            if _is_parameter(x) and not path.startswith(inner):
                own.append(f"{path}: {x.shape}")
        own += [f"{name}={getattr(self, name)!r}" for name in self._shown]
        lines = [f"{type(self).__name__}({', '.join(own)})"]
        lines += [f"{path}: {getattr(x, '__name__', x)}" for path, x in layers.items()]
        return "\n".join(lines).replace("\n", "\n  ")

    def _layers(self) -> Mapping[str, object]:
        """The modules in this one that are not inside another of them."""
        found: dict[str, object] = {}
        for path, x in self._members()[1:]:
            if isinstance(x, Module) and not path.startswith(tuple(f"{p}." for p in found)):
                found[path] = x
        return found

    # Finding what it holds

    def _label(self) -> None:
        """Before the first call, tell each part its path, and note which arrays are its state."""
        for path, parameter in self.named_parameters():
            parameter._path = path
        for path, member in self._members():
            if isinstance(member, Module):
                if not member._called:
                    saved = frozenset(dotted(inner) for inner, _ in member._values())
                    vars(member).update(_called=True, _state_paths=saved)
                vars(member)["_module_path"] = path

    def _children(self) -> Mapping[Any, Any]:
        return {name: x for name, x in vars(self).items() if name not in _BOOKKEEPING}

    def _members(self) -> list[tuple[str, "Module | Tensor"]]:
        """This module and every module and tensor in it, each once, with its path."""
        near = {id(x): (path, x) for path, x in nested.walk(self, _in_containers)}
        found = {key: pair for key, pair in near.items() if isinstance(pair[1], Module | Tensor)}
        # Other holders come second, so that a layer that is in a list too keeps that path.
        ours = {
            *found,
            *(key for key, (_, x) in near.items() if isinstance(x, list | tuple | dict)),
        }
        for path, x in self._search(ours):
            found.setdefault(id(x), (path, x))
        members = {dotted(path): x for path, x in found.values()}
        if len(members) < len(found):
            twice = next(path for path, x in found.values() if members[dotted(path)] is not x)
            raise ValueError(f"two parts of this module are called `{dotted(twice)}`; rename one")
        return list(members.items())

    def _search(self, ours: set[int]) -> Iterator[tuple[Path, "Module | Tensor"]]:
        """The modules and parameters in any holder. `ours` are ids that are known to be parts."""

        def is_owner(x: object) -> bool:
            """Whether it holds this module, as a trainer does. Its other models are not ours."""
            if id(x) in ours or isinstance(x, holders.FUNCTIONS):
                return False
            inside = {id(y) for _, y in nested.walk(x, held_as_data)}
            if id(self) not in inside:
                ours.update(inside)
            return id(self) in inside

        def held_as_data(x: object) -> Mapping[Any, Any] | None:
            return None if id(x) in ours or isinstance(x, holders.FUNCTIONS) else _anywhere(x)

        def parts(x: object) -> Mapping[Any, Any] | None:
            return {key: y for key, y in (_anywhere(x) or {}).items() if not is_owner(y)}

        ordered = list(nested.walk(self, lambda x: None if isinstance(x, Set) else parts(x)))
        known = {id(x) for _, x in ordered}
        for path, x in ordered:
            if isinstance(x, Module) or _is_parameter(x):
                yield path, x
            elif isinstance(x, Set) and any(
                id(y) not in known and (isinstance(y, Module) or _is_parameter(y))
                for _, y in nested.walk(x, parts)
            ):
                raise TypeError(
                    f"`{dotted(path)}` keeps a layer or a parameter in a set, which has no order "
                    "to save it in; use a list"
                )

    def _values(self) -> Iterator[tuple[Path, Any]]:
        """The tensors and arrays of this module alone, and the attributes that are numbers.

        A number counts since `forward` may turn it into an array, as it does `self.mean = 0.0`.
        """

        def children(x: object) -> Mapping[Any, Any] | None:
            return self._children() if x is self else _in_records(x)

        for path, holder in nested.walk(self, children):
            for key, x in (children(holder) or {}).items():
                if _is_array(x) or (holder is self and type(x) in (int, float)):
                    yield (*path, key), x

    def _places(self) -> tuple[dict[str, _Place], dict[str, _Place]]:
        """By path: its state, and its other values, which are loaded but not saved."""
        members = self._members()
        first_paths = {id(x): path for path, x in members if isinstance(x, Tensor)}
        state = {path: _Place(x, self, ()) for path, x in self.named_parameters()}
        others: dict[str, _Place] = {}
        for prefix, module in members:
            if not isinstance(module, Module):
                continue
            for inner, x in module._values():
                path = dotted((prefix, *inner) if prefix else inner)
                given = module._state_paths is None or dotted(inner) in module._state_paths
                is_state = given and _is_array(x) and first_paths.get(id(x), path) == path
                (state if is_state else others).setdefault(path, _Place(x, module, inner))
        in_order = [path for path in [*first_paths.values(), *state] if path in state]
        return {path: state[path] for path in in_order}, others

    def modules(self) -> list["Module"]:
        """This module and each one in it, once."""
        return [member for _, member in self._members() if isinstance(member, Module)]

    def train(self, mode: bool = True) -> Self:
        """Set `training` on every module in it, which Dropout and BatchNorm look at."""
        if not isinstance(mode, bool):
            raise TypeError(f"train takes True or False, not {mode!r}; it does not fit the model")
        for module in Module.modules(self):
            module.training = mode
        return self

    def eval(self) -> Self:
        """For predictions: no dropout, and batch normalisation by its running statistics."""
        return Module.train(self, False)

    def register_buffer(self, name: str, values: "ArrayLike | Tensor") -> None:
        """PyTorch's way to write `self.name = values`. Here every array attribute is saved."""
        setattr(self, name, values if isinstance(values, Tensor) else np.array(values))

    def named_parameters(self) -> list[tuple[str, Tensor]]:
        """Each parameter once, with its path, such as "0.weight"."""
        members = self._members()
        leaves = {x for _, x in members if isinstance(x, Tensor) and x.is_leaf}
        # After the first call, a tensor that is no leaf is an activation that `forward` has kept.
        uncalled = [(path, x) for path, x in members if isinstance(x, Module) and not x._called]
        for prefix, module in uncalled:
            for inner, x in module._values():
                if isinstance(x, Tensor) and x.op and leaves.isdisjoint(topological_order(x)):
                    raise GradientError(
                        f"`{dotted((prefix, *inner)).lstrip('.')}` is not a leaf, so it would "
                        "never be trained. Do the arithmetic first: "
                        "Tensor(values * 0.1, requires_grad=True)."
                    )
        return [(path, x) for path, x in members if _is_parameter(x)]

    def parameters(self) -> list[Tensor]:
        """Each parameter once: what an optimizer takes."""
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        """Set the `.grad` of each parameter to None."""
        for parameter in self.parameters():
            parameter.grad = None

    # Saving and loading

    def state_dict(self) -> dict[str, NDArray[Any]]:
        """A copy of each parameter, and of each tensor and numeric array that it was given.

        What only `forward` has made, such as an activation that it keeps, is left out.
        """
        places, _ = self._places()
        return {path: buffer.writable(buffer.values_of(x)) for path, (x, _, _) in places.items()}

    def load_state_dict(self, state: "Mapping[str, ArrayLike | Tensor]") -> None:
        """Take the values that `state_dict` gave: all of them or, on an error, none."""
        places, others = self._places()
        missing = places.keys() - state.keys()
        unexpected = state.keys() - places.keys() - others.keys()
        # Version 0.1 saved only the leaves in lists, tuples and dicts, so only those are required.
        walk = nested.walk(self, _in_containers)
        required = {dotted(path) for path, x in walk if isinstance(x, Tensor) and x.is_leaf}
        if missing & required or unexpected:
            raise ValueError(
                f"the state is for another model: it lacks {sorted(missing)} "
                f"and has {sorted(unexpected)} too many"
            )
        for path in state.keys() & others.keys():
            if _fits(np.shape(state[path]), others[path].value):
                places[path] = others[path]
        arrays = {p: _loaded(p, state[p], places[p].value) for p in places if p not in missing}
        if missing:
            warnings.warn(
                f"the state lacks {sorted(missing)}, which keep their values", stacklevel=2
            )
        successors: dict[int, Any] = {}  # so that an array that two layers share stays shared
        for path, array in arrays.items():
            x, module, inner = places[path]
            if not isinstance(x, Tensor):
                first = successors.setdefault(id(x), array)
                shared = isinstance(x, np.ndarray) and np.array_equal(first, array)
                module._put(inner, first if shared else array)
            elif _is_parameter(x) or (x.is_leaf and path not in others and x.dtype == array.dtype):
                buffer.assign(x, array)
            else:
                module._put(inner, Tensor(array))

    def _put(self, path: Path, value: object) -> None:
        old = self._children()[path[0]]
        if (new := holders.replace(old, path[1:], value)) is not old:
            object.__setattr__(self, str(path[0]), new)


def _fits(shape: tuple[int, ...], x: object) -> bool:
    """Whether an array of this shape can take the place of `x`. A number may grow into any."""
    return not isinstance(x, Tensor | np.ndarray) or shape == x.shape


def _loaded(path: str, saved: object, x: Any) -> Any:
    """A copy of `saved` that can take the place of `x`. Floats are never rounded to integers."""
    dtype = x.dtype if _is_array(x) and x.dtype.kind == "f" else None
    if isinstance(x, Tensor):
        refuse_to_cut(saved, x)
        array = snapshot(buffer.values_of(saved), dtype)
    else:
        array = np.array(saved, dtype)
    if not _fits(array.shape, x):
        raise ValueError(f"`{path}` has shape {x.shape}, but {array.shape} was saved")
    # What was a scalar is loaded as a scalar, and not as a 0-d array.
    return array if isinstance(x, Tensor | np.ndarray) else array[()]
