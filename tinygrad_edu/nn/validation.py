"""Check and convert what layers are given."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from ..core.methods import Operand
from ..core.origin import calls_of, find_origin
from ..core.tensor import Tensor
from ..ops.op import Shape

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Rng: TypeAlias = "np.random.Generator | int | None"  # a Generator, a seed, or None for fresh draws
DType: TypeAlias = "DTypeLike"
Pair = int | Sequence[int]  # for the height and the width

# PyTorch's arguments that we lack, each with the value that asks for nothing.
_LACKING = {
    "ceil_mode": False,
    "count_include_pad": True,
    "device": None,
    "divisor_override": None,
    "dropout_p": 0.0,
    "enable_gqa": False,
    "groups": 1,
    "inplace": False,
    "max_norm": None,
    "norm_type": 2.0,
    "padding_mode": "zeros",
    "return_indices": False,
    "scale_grad_by_freq": False,
    "sparse": False,
}


def refuse_lacking(owner: str, **given: object) -> None:
    """Raise for an argument that `owner` cannot honour."""
    for name, value in given.items():
        if name not in _LACKING:
            raise TypeError(f"{owner} takes no {name}=")
        if value != _LACKING[name]:
            raise TypeError(
                f"{owner} lacks PyTorch's {name}=, and works as with {name}={_LACKING[name]!r}"
            )


def wrong_shape(wanted: str, *got: Shape) -> ValueError:
    """The error for an input that does not fit the layer, or the function, that is running."""
    calls = calls_of(find_origin())
    layers = [call for call in calls[-2:] if call.path is not None]
    who = calls[-1].name if calls else "the layer"
    if layers:
        layer = layers[-1].name + (f" `{layers[-1].path}`" if layers[-1].path else "")
        who = layer if layers[-1] is calls[-1] else f"{who}, in {layer},"
    return ValueError(f"{who} wants {wanted}, but got shape {' and '.join(map(str, got))}")


def whole_number(owner: str, name: str, value: object, least: int = 1) -> int:
    """`value`, if it is a whole number that is large enough."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise ValueError(f"{owner} needs a whole number from {least} up as {name}, not {value!r}")
    return int(value)


def pair(owner: str, name: str, value: object, least: int = 1) -> tuple[int, int]:
    """A number for the height and one for the width, from two or from one for both."""
    given = value.tolist() if isinstance(value, np.ndarray) else value
    both = given if isinstance(given, tuple | list) and len(given) in (1, 2) else [given]
    return whole_number(owner, name, both[0], least), whole_number(owner, name, both[-1], least)


def number(owner: str, name: str, value: float, most: float = np.inf) -> float:
    """`value`, if it lies in 0..most, as a Python float: NumPy's would widen float32."""
    if not 0 <= value <= most:
        raise ValueError(f"{owner} needs a number in 0..{most} as {name}, not {value!r}")
    return float(value)


def as_tensor(x: Operand) -> Tensor:
    """`x` itself, or a constant that holds it."""
    return x if isinstance(x, Tensor) else Tensor(x)


def as_floats(x: Operand) -> Tensor:
    """As `as_tensor`, in floats: sums of 8-bit pixels would wrap around."""
    x = as_tensor(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def generator(rng: Rng) -> "np.random.Generator":
    """A source of random numbers, from a seed if need be. Never NumPy's global one."""
    return rng if hasattr(rng, "uniform") else np.random.default_rng(rng)  # type: ignore[return-value]


def uniform(rng: "np.random.Generator", fan_in: int, shape: Shape, dtype: DType) -> Tensor:
    """A parameter that starts within 1 / sqrt(fan_in) of 0, so that outputs stay of size 1."""
    bound = fan_in**-0.5
    return Tensor(rng.uniform(-bound, bound, shape), True, dtype)
