"""What Python's bytecode tells of the place where an op was called."""

import bisect
import dis
from dataclasses import dataclass
from types import CodeType

STORES = ("STORE_FAST", "STORE_NAME", "STORE_DEREF", "STORE_GLOBAL")
FILLERS = ("PRECALL", "EXTENDED_ARG")  # each is a part of the instruction that follows it


@dataclass(eq=False, slots=True)
class Spot:
    """One instruction of the user's code. A loop comes to the same one on every pass."""

    code: CodeType
    span: dis.Positions  # its lines and columns
    assigned: str | None  # the variable that its result goes into, as in `h = x @ w`
    is_returned: bool
    targets: tuple["Spot", ...] = ()  # for `q, k, v = x`, a Spot for each row that it takes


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
    starts: list[int] = []
    spots = []
    stores: list[str | None] = []  # the variables that the instructions just after this one set
    following = ""
    for instruction in reversed(list(dis.get_instructions(code))):
        if instruction.opname in FILLERS:
            starts[-1] = instruction.offset
            continue
        span = instruction.positions or dis.Positions()
        spot = Spot(code, span, stores[0] if stores else None, following == "RETURN_VALUE")
        if instruction.opname == "UNPACK_SEQUENCE":
            spot.assigned = None
            spot.targets = tuple(Spot(code, span, x, False) for x in stores[: instruction.argval])
        starts.append(instruction.offset)
        spots.append(spot)
        names, following = _stored(instruction), instruction.opname
        stores = [*names, *stores] if names else []
    return starts[::-1], spots[::-1]


def _stored(instruction: dis.Instruction) -> list[str | None]:
    """The variables that an instruction sets, with None for the likes of `_`."""
    if not instruction.opname.startswith(STORES):
        return []
    # From Python 3.13, one instruction may set two variables, or set one and read another.
    names = instruction.argval if isinstance(instruction.argval, tuple) else [instruction.argval]
    return [x if x[0].isalpha() else None for x in names[: instruction.opname.count("STORE")]]
