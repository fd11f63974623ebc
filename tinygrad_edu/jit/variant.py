"""One compiled version of a function: its guards, then its kernel, then its effects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..core import buffer
from ..core.tensor import Tensor
from .capture import Capture
from .effects import Effects
from .program import Kernel, Program
from .random_draws import all_or_none

PLAIN = object()  # the answer of a variant that says: in this case, call the plain function


class Variant(NamedTuple):
    """`entry(run, args, kwargs)` returns the function's result, MISS or PLAIN."""

    entry: Callable[..., Any]
    kernel: Kernel | None = None
    run: Callable[..., Any] | None = None
    can_loop: bool = False


def plain_variant(capture: Capture) -> Variant:
    """Recognises calls like one that could not be traced, so that they are not traced again."""
    body = [*capture.lines, f"return {capture.refer(PLAIN, 'PLAIN')}"]
    return Variant(capture.define(_missing_on_error(body, capture)))


def compiled_variant(
    capture: Capture, program: Program, effects: Effects, kernel: Kernel
) -> Variant:
    body = [*capture.lines, *_overlap_guards(capture, effects), *capture.first_calls]
    run = f"run({', '.join(capture.inputs[x] for x in program.inputs)})"
    if capture.draws:
        name = capture.identifier("draw_and_run")
        body += [f"def {name}({', '.join(capture.generators)}):"]
        body += _indent([*capture.draws, f"return {run}"])
        run = effects.call(all_or_none, name, *capture.generators)
    body = _missing_on_error([*body, f"outputs = {run}"], capture)
    body += [
        f"if outputs is None: return {capture.miss}",
        f"[{', '.join(effects.locals)}] = outputs",
    ]
    body += effects.lines
    if effects.commit:
        # State is committed last, and whole: if Ctrl-C lands among these lines, do them again.
        commit = _indent(effects.commit)
        body += ["try:", *commit, "except BaseException:", *commit, "    raise"]
    body.append(f"return {effects.result}")
    return Variant(capture.define(body), kernel, kernel.run, effects.can_loop)


def _overlap_guards(capture: Capture, effects: Effects) -> list[str]:
    """The program reads all its inputs as they were, so a write to one must not change another."""
    names = {x: local for x, local in capture.inputs.items() if type(x.value) is np.ndarray}
    drawn = {line.partition(" = ")[0] for line in capture.draws}
    arrays = f"({''.join(f'{local}, ' for local in names.values() if local not in drawn)})"
    conditions = []
    if effects.overwritten:
        written = f"({''.join(f'{names[x]}, ' for x in effects.overwritten)})"
        conditions.append(effects.call(_are_apart, written, arrays))
    if effects.written:
        tensors = f"({''.join(f'{x}, ' for x in effects.written)})"
        apart = effects.call(_tensors_are_apart, tensors, arrays)
        conditions.append(f"{effects.call(buffer.are_private, tensors)} or {apart}")
        conditions += [f"not {effects.call(buffer.is_view, x)}" for x in effects.lent]
    return [f"if not ({c}): return {capture.refer(PLAIN, 'PLAIN')}" for c in conditions]


def _tensors_are_apart(tensors: tuple[Tensor, ...], arrays: tuple[Any, ...]) -> bool:
    lent = [array for x in tensors if (array := buffer.lent_array(x)) is not None]
    return not any(map(buffer.is_view, tensors)) and _are_apart(lent, arrays)


def _are_apart(written: Any, arrays: tuple[Any, ...]) -> bool:
    """Whether each of `written`, which is among `arrays`, can change without any other changing."""
    owners = [id(x if x.base is None else x.base) for x in arrays]
    unknown = any(type(x.base) not in (np.ndarray, type(None)) for x in arrays)
    for x in written:
        alone = x.base is None and not unknown and owners.count(id(x)) == 1
        if not x.flags.writeable or not (
            alone or sum(np.may_share_memory(x, y) for y in arrays) < 2
        ):
            return False
    return True


def _missing_on_error(lines: list[str], capture: Capture) -> list[str]:
    """A guard may raise if the state has another structure, and a kernel on a bad index."""
    return ["try:", *_indent(lines), "except Exception:", f"    return {capture.miss}"]


def _indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
