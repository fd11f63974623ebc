"""Module: finds the parameters among its attributes, and saves and loads its state."""

import types
import warnings
from collections.abc import Container, Iterator, Mapping, Set
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, Self, TypeGuard, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import nested
from ..core import buffer
from ..core.coerce import snapshot
from ..core.engine import topological_order
from ..core.hints import GradientError
from ..core.origin import in_a_call, run_as
from ..core.tensor import Tensor, refuse_to_cut
from ..nested import Path, dotted
from . import holders

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

P = ParamSpec("P")
T = TypeVar("T", covariant=True)

_BOOKKEEPING = ("_called", "_module_path", "_state_paths")
_Place = tuple[Any, object, Any]  # a tensor or an array, what holds it, and under which key


def _is_parameter(x: object) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.is_leaf and (x.requires_grad or x.frozen)


def _is_array(x: object) -> bool:
    """Arithmetic turns a 0-d array into a NumPy number, so those count too."""
    return isinstance(x, Tensor) or (
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "fiubc"
    )


def _in_containers(value: object) -> Mapping[Any, Any] | None:
    return value._children() if isinstance(value, Module) else holders.items(value)


def _in_records(value: object) -> Mapping[Any, Any] | None:
    return holders.contents(value) if holders.is_record(value) else None


def _arrays_in(value: object) -> bool:
    return any(_is_array(x) for _, x in nested.walk(value, _in_records))


def _anywhere(value: object) -> Mapping[Any, Any] | None:
    return value._children() if isinstance(value, Module) else holders.contents(value)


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
    _state_paths: frozenset[str] | None = None  # where it held arrays before its first call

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
        if self._state_paths is not None and not in_a_call() and _arrays_in(value):  # you set it
            paths = [path for path in self._array_paths() if path.partition(".")[0] == name]
            super().__setattr__("_state_paths", self._state_paths.union(paths))

    def __repr__(self) -> str:
        modules = {path: x for path, x in self._members() if isinstance(x, Module)}
        parts: dict[str, list[str]] = {path: [] for path in modules}
        lines = {}
        for path, x in self._members():
            owner = max((p for p in modules if path.startswith(f"{p}.") or not p), key=len)
            name = path.removeprefix(owner).lstrip(".")
            if isinstance(x, Module):
                depth = sum(path.startswith(f"{p}.") or not p for p in modules)
                lines[path] = f"{'  ' * depth}{name}: " if path else ""
            elif _is_parameter(x):
                parts[owner].append(f"{name}: {x.shape}")
        for path, module in modules.items():
            parts[path] += [f"{name}={getattr(module, name)!r}" for name in module._shown]
            lines[path] += f"{type(module).__name__}({', '.join(parts[path])})"
        return "\n".join(lines.values())

    # Finding what it holds

    def _label(self) -> None:
        """Before the first call, tell each part its path, and note which arrays are its state."""
        for path, parameter in self.named_parameters():
            parameter._path = path
        for path, member in self._members():
            if isinstance(member, Module):
                if not member._called:
                    saved = frozenset(member._array_paths())
                    vars(member).update(_called=True, _state_paths=saved)
                vars(member)["_module_path"] = path

    def _children(self) -> Mapping[Any, Any]:
        return {name: x for name, x in vars(self).items() if name not in _BOOKKEEPING}

    def _members(self) -> list[tuple[str, "Module | Tensor"]]:
        """This module and every module and tensor in it, each once, with its path."""
        found = {id(x): (path, x) for path, x in nested.walk(self, _in_containers)}
        # Other holders come second, so that a layer that is in a list too keeps that path.
        for path, x in list(found.values()):
            if _in_containers(x) is None and holders.contents(x):
                for inner, member in self._held_by(x, path, found):
                    found.setdefault(id(member), (inner, member))
        return [(dotted(path), x) for path, x in found.values() if isinstance(x, Module | Tensor)]

    def _held_by(
        self, holder: object, path: Path, known: Container[int]
    ) -> Iterator[tuple[Path, object]]:
        inside = list(nested.walk(holder, lambda x: None if x is self else _anywhere(x)))
        if not isinstance(holder, types.FunctionType) and any(x is self for _, x in inside):
            return  # it holds this module, as a trainer does, and its other models are not ours
        in_sets = [inner for inner, x in inside if isinstance(x, Set)]
        for inner, x in inside:
            if id(x) not in known and (isinstance(x, Module) or _is_parameter(x)):
                if any(inner[: len(start)] == start for start in in_sets):
                    raise TypeError(
                        f"`{dotted(path)}` keeps a layer or a parameter in a set, which has no "
                        "order to save it in; use a list"
                    )
                yield (*path, *inner), x

    def _arrays(self) -> Iterator[tuple[Path, object, Any]]:
        """The tensors and arrays of this module alone, each with its path and its holder."""
        for path, holder in nested.walk(
            self, lambda x: self._children() if x is self else _in_records(x)
        ):
            items = self._children() if holder is self else _in_records(holder) or {}
            yield from (((*path, key), holder, x) for key, x in items.items() if _is_array(x))

    def _array_paths(self) -> list[str]:
        return [dotted(path) for path, _, x in self._arrays() if not isinstance(x, np.generic)]

    def _places(self) -> tuple[dict[str, _Place], dict[str, _Place]]:
        """Its state by path, and what only `forward` has made."""
        members = self._members()
        tensors = {id(x): path for path, x in members if isinstance(x, Tensor)}
        state: dict[str, _Place] = {}
        kept: dict[str, _Place] = {}
        for prefix, module in members:
            if not isinstance(module, Module):
                continue
            saved = module._array_paths() if module._state_paths is None else module._state_paths
            for inner, holder, x in module._arrays():
                path = dotted((prefix, *inner) if prefix else inner)
                is_state = dotted(inner) in saved
                is_state &= tensors.get(id(x), path) == path  # once, under its first path
                (state if is_state else kept)[path] = x, holder, inner[-1]
        state |= {path: (x, None, None) for path, x in self.named_parameters()}
        return {path: state[path] for path in [*tensors.values(), *state] if path in state}, kept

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
        tensors = {path: x for path, x in self._members() if isinstance(x, Tensor)}
        leaves = {x for x in tensors.values() if x.is_leaf}
        # After the first call, a tensor that is no leaf is an activation that `forward` has kept.
        for path, x in () if self._called else tensors.items():
            if not x.is_leaf and leaves.isdisjoint(topological_order(x)):
                raise GradientError(
                    f"`{path}` is not a leaf, so it would never be trained. Do the arithmetic "
                    "first: Tensor(values * 0.1, requires_grad=True)."
                )
        return [(path, x) for path, x in tensors.items() if _is_parameter(x)]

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
        places, kept = self._places()
        # Version 0.1 saved only the leaves in lists, tuples and dicts, and those `forward` kept.
        walk = nested.walk(self, _in_containers)
        required = {dotted(path) for path, x in walk if isinstance(x, Tensor) and x.is_leaf}
        missing, unexpected = (
            places.keys() - state.keys(),
            state.keys() - places.keys() - kept.keys(),
        )
        if missing & required or unexpected:
            raise ValueError(
                f"the state is for another model: it lacks {sorted(missing)} "
                f"and has {sorted(unexpected)} too many"
            )
        for path in state.keys() & kept.keys():
            if np.shape(state[path]) == kept[path][0].shape:
                places[path] = kept[path]
        values = {
            path: _loaded(path, state[path], places[path][0]) for path in places.keys() - missing
        }
        if missing:
            warnings.warn(
                f"the state lacks {sorted(missing)}, which keep their values", stacklevel=2
            )
        for path, array in values.items():
            x, holder, key = places[path]
            if isinstance(x, Tensor) and x.is_leaf:
                buffer.assign(x, array)
            else:
                holders.replace(holder, key, Tensor(array) if isinstance(x, Tensor) else array)


def _loaded(path: str, saved: object, x: Any) -> Any:
    """A copy of `saved` that can take the place of `x`."""
    if isinstance(x, Tensor):
        refuse_to_cut(saved, x)
        array = snapshot(buffer.values_of(saved), x.dtype if x.dtype.kind == "f" else None)
    else:
        array = np.array(saved, x.dtype if x.dtype.kind == "f" else None)
    if array.shape != x.shape:
        raise ValueError(f"`{path}` has shape {x.shape}, but {array.shape} was saved")
    return array
