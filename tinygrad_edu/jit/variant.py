"""One compiled version of a function: its guards, then its kernel, then its effects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core.buffer import is_view, lent_array
from .effects import Effects
from .guards import Guards
from .program import Kernel, Program

PLAIN = object()  # the answer of a variant that says: in this case, call the plain function


class Variant(NamedTuple):
    """`entry(run, args, kwargs)` returns the function's result, MISS or PLAIN."""

    entry: Callable[..., Any]
    kernel: Kernel | None = None
    run: Callable[..., Any] | None = None
    can_loop: bool = False


def plain_variant(found: Guards) -> Variant:
    body = [*found.lines, f"return {found.refer(PLAIN, 'PLAIN')}"]
    return Variant(found.define(_missing_on_error(body, found)))


def compiled_variant(found: Guards, program: Program, effects: Effects, kernel: Kernel) -> Variant:
    inputs = dict.fromkeys([*effects.overwritten, *program.inputs])
    body = [*found.lines, *(line for x in inputs for line in found.lazy.get(x, ()))]
    if effects.overwritten:
        arrays = ", ".join(found.inputs[x] for x in inputs if type(x.value) is np.ndarray)
        apart = f"{found.refer(_apart, 'apart')}({len(effects.overwritten)}, {arrays})"
        body.append(f"if not {apart}: return {found.refer(PLAIN, 'PLAIN')}")
    if found.exposed:
        # If an input array is the .data of a tensor that the step writes, it changes mid-step.
        arrays, overlaps = ", ".join(found.exposed), found.refer(_overlaps, "overlaps")
        for x in effects.written:
            lent = f"{found.refer(lent_array, 'lent_array')}({found.seen[id(x)].local})"
            condition = f"{lent} is not None and {overlaps}({lent}, {arrays})"
            body.append(f"if {condition}: return {found.refer(PLAIN, 'PLAIN')}")
    written = set(effects.written)
    for x in found.tensors if written else ():
        # A write to a slice reaches its tensor, and a slice that is lent sees writes to that.
        local = found.seen[id(x)].local
        condition = f"{found.refer(is_view, 'is_view')}({local})" + (
            ""
            if x in written
            else f" and {found.refer(lent_array, 'lent_array')}({local}) is not None"
        )
        body.append(f"if {condition}: return {found.refer(PLAIN, 'PLAIN')}")
    body.append(f"outputs = run({', '.join(found.inputs[x] for x in program.inputs)})")
    body = _missing_on_error(body, found)
    body += [found.unless("outputs is not None"), f"[{', '.join(effects.locals)}] = outputs"]
    body += effects.lines
    if effects.commit:
        # State is committed last, and whole: if Ctrl-C lands among these lines, do them again.
        commit = _indent(effects.commit)
        body += ["try:", *commit, "except BaseException:", *commit, "    raise"]
    body.append(f"return {effects.result}")
    return Variant(found.define(body), kernel, kernel.run, effects.can_loop)


def _missing_on_error(lines: list[str], found: Guards) -> list[str]:
    """A guard may raise on state of another build, and a kernel on an index out of range."""
    return ["try:", *_indent(lines), "except Exception:", f"    return {found.miss}"]


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _apart(n: int, *arrays: Any) -> bool:
    """Whether the first n arrays can be written to, without any of the others changing."""
    if not all(array.flags.writeable for array in arrays[:n]):
        return False
    owners = [id(array if array.base is None else array.base) for array in arrays]
    if all(array.base is None for array in arrays[:n]) and len({*owners}) == len(owners):
        return True
    return not any(_overlaps(arrays[i], *arrays[i + 1 :]) for i in range(n))


def _overlaps(lent: Any, *arrays: Any) -> bool:
    return any(np.may_share_memory(lent, array) for array in arrays)
