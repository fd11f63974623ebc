"""How `np.sum(x)` reaches an op. NumPy hands any call that has a Tensor in it to the Tensor.

The functions that are not in this package are in `numpy_functions`, which adds them to the tables
here when it is imported.
"""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..ops import CORE_OPS, elementwise, products
from ..ops.predicates import PREDICATES
from . import functions
from .hints import unknown_keyword, unsupported

Function = Callable[..., Any]


def _where(condition: Any, x: object = None, y: object = None) -> Any:
    if (x is None) != (y is None):
        raise ValueError("either both or neither of x and y should be given")
    return np.nonzero(condition) if x is None else elementwise.where(condition, x, y)


# Our version of each of NumPy's functions, for Tensors and symbols alike.
NUMPY_NAMES: dict[Any, Function] = {
    **{op.forward: op for op in CORE_OPS if isinstance(op.forward, np.ufunc)},
    **{getattr(np, name): f for name, f in functions.FUNCTIONS.items() if hasattr(np, name)},
    **PREDICATES,
    np.matmul: products.matmul,
    np.where: _where,
    np.amax: functions.max,
    np.amin: functions.min,
    np.linalg.norm: functions.norm,
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: np.size(functions.shape_only(a), axis),
}
# For Tensors only. A symbol needs no gradient, so it keeps these as calls of NumPy's own.
TENSOR_ONLY: dict[Any, Function] = {}


def find(function: Any) -> Function:
    """Our version of a NumPy function or a ufunc, with NumPy's signature."""
    if function not in NUMPY_NAMES and function not in TENSOR_ONLY:
        # If the caller has not imported SciPy, this is not one of SciPy's.
        module = ".special" if "scipy.special" in sys.modules else ""
        importlib.import_module(f"..numpy_functions{module}", __package__)
    if ours := TENSOR_ONLY.get(function) or NUMPY_NAMES.get(function):
        return ours
    if (name := full_name(function)).startswith(("np.fft.", "np.linalg.eig")):
        raise TypeError(
            f"{name} works with complex numbers, and a Tensor holds real ones. Call it on "
            "x.numpy() if you need no gradient through it. np.convolve and np.linalg.eigh work."
        )
    raise unsupported(name)


def full_name(function: Any) -> str:
    """What the user wrote: "np.linalg.inv", or "erf" for a ufunc of another package."""
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"{full_name(ufunc)}.{function.__name__}"
    name: str = function.__name__
    if isinstance(function, np.ufunc):
        return f"np.{name}" if hasattr(np, name) else name
    return f"{function.__module__.replace('numpy', 'np')}.{name}"


@functools.cache
def with_numpy_signature(theirs: Function, ours: Function) -> Function:
    """`ours`, taking its arguments as NumPy's function does. One that it lacks is an error.

    The first parameter may have another name, as may those that are only positional. The others
    are matched by name.
    """
    own = inspect.signature(ours).parameters.values()
    taken = {p.name for p in own}
    try:
        parameters = inspect.signature(theirs).parameters
    except ValueError:  # older NumPy does not describe the functions that it has in C
        parameters = inspect.signature(ours).parameters
    names = [p.name for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names = [name.replace("newshape", "shape") for name in names]  # np.reshape, in NumPy 2.0
    in_order = [p.name for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD]
    # How many leading arguments have the same place in both.
    shared = max(1, sum(p.kind is p.POSITIONAL_ONLY for p in parameters.values()))
    while shared < min(len(names), len(in_order)) and names[shared] == in_order[shared]:
        shared += 1
    if any(p.kind is p.VAR_POSITIONAL for p in parameters.values()):
        shared = sys.maxsize

    def call(*args: Any, **kwargs: Any) -> Any:
        if len(args) > shared:
            args, kwargs = args[:shared], dict(zip(names[shared:], args[shared:]), **kwargs)  # noqa: B905
        elif not args and names and names[0] in kwargs:
            args = (kwargs.pop(names[0]),)
        if not taken.issuperset(kwargs):
            lacking = [key for key in kwargs if key not in taken]
            if refused := [k for k in lacking if not _is_default(kwargs.pop(k), parameters.get(k))]:
                raise unknown_keyword(full_name(theirs), refused)
        return ours(*args, **kwargs)

    return call


def _is_default(value: object, parameter: inspect.Parameter | None) -> bool:
    if parameter is None:
        return False
    return value is parameter.default or (isinstance(value, str) and value == parameter.default)
