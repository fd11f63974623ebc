"""What Python's bytecode tells of the place where an op was called."""

import bisect
import dis
from dataclasses import dataclass
from types import CodeType

FILLERS = ("PRECALL", "EXTENDED_ARG")  # each is a part of the instruction that follows it


@dataclass(eq=False, slots=True)
class Spot:
    """One instruction of the user's code. A loop comes to the same one on every pass."""

    code: CodeType
    span: dis.Positions  # its lines and columns
    assigned: str | None  # the variable that its result goes into, as in `h = x @ w`
    is_returned: bool


class Spots:
    """Finds the Spot for an offset into a code object. Each instruction has just one."""

    def __init__(self) -> None:
        self._read: dict[int, tuple[list[int], list[Spot]]] = {}

    def at(self, code: CodeType, offset: int) -> Spot:
        if id(code) not in self._read:
            self._read[id(code)] = _read(code)
        starts, spots = self._read[id(code)]
        # Once Python has specialised an instruction, it may report an offset within it.
        return spots[bisect.bisect(starts, offset) - 1]


def _read(code: CodeType) -> tuple[list[int], list[Spot]]:
    """The offset at which each instruction starts, and its Spot."""
    instructions = list(dis.get_instructions(code))
    starts: list[int] = []
    spots, following = [], instructions[-1]
    for instruction in reversed(instructions):
        if instruction.opname in FILLERS:
            starts[-1] = instruction.offset
            continue
        name = None
        if following.opname.startswith(("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")):
            # Python 3.13 joins two instructions into one, whose argument is a pair.
            name = following.argval[0] if isinstance(following.argval, tuple) else following.argval
        assigned = name if name and name[0].isalpha() else None
        span = instruction.positions or dis.Positions()
        starts.append(instruction.offset)
        spots.append(Spot(code, span, assigned, following.opname == "RETURN_VALUE"))
        following = instruction
    return starts[::-1], spots[::-1]
