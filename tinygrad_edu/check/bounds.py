"""Read `bounds=`, in the forms that SciPy's optimizers take."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .problem import Limits
from .slope import Floats


def read_bounds(bounds: Any, inputs: dict[str, Floats]) -> dict[str, Limits]:
    """The limits of each input that has any, by name."""
    if bounds is None:
        return {}
    if isinstance(bounds, Mapping):
        limits: dict[str, Limits] = {}
        for key, part in bounds.items():
            chosen = {name: x for name, x in inputs.items() if _goes_by(name, key)}
            if not chosen:
                raise ValueError(f"bounds names {key!r}, but the inputs are {', '.join(inputs)}")
            limits |= read_bounds(part, chosen)
        return limits

    readings = list(_readings(bounds, list(inputs.values())))
    if not readings:
        raise ValueError(
            "bounds must be (low, high), or a list with one such pair for each element, or a dict "
            f"of those by input. {bounds!r} is none of these for {', '.join(inputs)}"
        )
    flat = np.concatenate(list(inputs.values()), axis=None)
    readings = [(low, high) for low, high in readings if not ((flat < low) | (flat > high)).any()]
    if not readings:
        raise ValueError(f"{', '.join(inputs)} must lie within the bounds, {bounds!r}")
    # Two pairs for two elements can be read both ways. A list is then a pair for each element.
    # For a tuple, stay within both readings, but ignore one that gives an element low == high.
    sensible = [(low, high) for low, high in readings if (low < high).all()]
    readings = sensible if sensible and isinstance(bounds, tuple) else readings[-1:]
    lows, highs = zip(*readings, strict=True)
    cuts = np.cumsum([x.size for x in inputs.values()])[:-1]
    parts = np.split(np.array([np.max(lows, axis=0), np.min(highs, axis=0)]), cuts, axis=1)
    return {
        name: (low.reshape(x.shape), high.reshape(x.shape))
        for (name, x), (low, high) in zip(inputs.items(), parts, strict=True)
    }


def _goes_by(name: str, key: object) -> bool:
    """Whether `key` is this input's name, the name of what holds it, or its key in a dict."""
    return name == key or name.startswith((f"{key}[", f"{key}.")) or f"[{key!r}]" in name


def _readings(bounds: Any, inputs: list[Floats]) -> Iterator[Limits]:
    """Each way to take `bounds`, as limits for the inputs end to end."""
    if hasattr(bounds, "lb"):  # scipy.optimize.Bounds
        bounds = np.squeeze(bounds.lb), np.squeeze(bounds.ub)
    with suppress(TypeError, ValueError):
        low, high = bounds
        yield _side(low, inputs, -np.inf), _side(high, inputs, np.inf)
    with suppress(TypeError, ValueError):
        pairs = np.array(bounds, dtype=float)
        if pairs.shape == (sum(x.size for x in inputs), 2):
            yield _or(pairs[:, 0], -np.inf), _or(pairs[:, 1], np.inf)


def _side(limit: Any, inputs: list[Floats], default: float) -> Floats:
    """One limit, broadcast to each input."""
    sides = [np.broadcast_to(np.array(limit, dtype=float), x.shape) for x in inputs]
    return _or(np.concatenate(sides, axis=None), default)


def _or(limits: Floats, default: float) -> Floats:
    """None stands for no limit, and has become NaN on its way into an array."""
    return np.where(np.isnan(limits), default, limits)
