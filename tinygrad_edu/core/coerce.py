"""Turn what users pass into arrays that nobody else can write to."""

import copy
import numbers
from typing import Any

import numpy as np

from ..ops.op import Array, Op, Recorder
from ..ops.structure import Scattered

# Python numbers are left as they are, so that NumPy treats them as weak: float32 * 0.5 is float32.
PYTHON_NUMBERS = (float, int, bool)
# What may stand for an ndarray. A subclass may not: a mask or a matrix changes the maths.
ARRAY_TYPES: Any = (np.generic, Recorder, Scattered)


def snapshot(data: Array, dtype: Any = None) -> Array:
    """A read-only copy of `data`, as real numbers. A symbol stands for one."""
    if isinstance(data, Recorder):
        return data.astype(dtype or data.dtype)  # type: ignore[attr-defined]
    array: Array = np.array(data) if type(data) is np.ndarray else _convert(data)
    if array.dtype.kind not in "fiub":
        array = _objects_to_floats(array)
    if dtype is not None:
        array = array.astype(real_dtype(dtype), copy=False)
    return freeze(array)


def freeze(value: Array) -> Array:
    """Make an array read-only, so that a stray write is an error and not a wrong gradient."""
    if type(value) is np.ndarray:
        value.setflags(False)  # type: ignore[call-arg]  # write=False, at a third of the cost
    return value


def real_dtype(dtype: Any) -> np.dtype[Any]:
    """`dtype`, if a Tensor can hold it."""
    checked: np.dtype[Any] = np.dtype(dtype)
    if checked.kind not in "fiub":
        raise TypeError(f"a Tensor holds real numbers, not {checked}; use a float dtype")
    return checked


def snapshot_params(op: Op, params: dict[str, Any]) -> None:
    """Make an op's keywords safe from later changes."""
    for key, value in params.items():
        if value is None or type(value) in (int, bool, tuple):
            continue
        if isinstance(value, (np.ndarray, list, dict)):
            params[key] = copy.deepcopy(value)
        elif getattr(value, "requires_grad", False):
            raise TypeError(
                f"{op.name} got a Tensor as the keyword {key}=, where it would get no gradient; "
                "give it by position to an op that has a rule for it, as tg.maximum(a, b) does"
            )


def as_result(op: Op, out: object) -> Array:
    """What a forward function returned, as a read-only array."""
    if type(out) is np.ndarray or isinstance(out, np.generic):
        return freeze(out)
    if hasattr(out, "requires_grad"):
        raise TypeError(
            f"the forward function of {op.name} uses a Tensor that is not among its inputs, and "
            "would get no gradient; pass it as an input"
        )
    return out if isinstance(out, Recorder) else snapshot(out)


def _convert(data: Array) -> Array:
    if hasattr(data, "recordmask"):  # without importing numpy.ma, which is slow
        raise TypeError("a Tensor would ignore the mask of a masked array; use array.filled(value)")
    try:
        return np.array(data)
    except ValueError as error:
        raise ValueError(f"a Tensor needs rows of equal length; pad them ({error})") from None


def _objects_to_floats(array: Array) -> Array:
    """Such an array comes from a pandas frame that mixes floats with booleans."""
    for item in array.flat:
        if not isinstance(item, numbers.Real | np.bool_):
            raise TypeError(
                f"a Tensor holds real numbers, not {type(item).__name__} such as {item!r}; "
                "encode text as numbers, fill in missing values and split complex numbers first"
            )
    return array.astype(np.float64)
