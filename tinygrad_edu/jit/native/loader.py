"""Have LLVM compile the loops for this processor, and load the machine code.

A compiled function takes one tuple of arrays and finds their memory itself, which is several times
faster than having each argument converted. It trusts their shapes, types and layouts.
"""

import ctypes
import struct
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

# Where CPython keeps a tuple's items, and NumPy an array's pointer: what C's PyTuple_GET_ITEM and
# PyArray_DATA read.
ITEMS_OFFSET, DATA_OFFSET = tuple.__basicsize__, object.__basicsize__

_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.py_object)  # it lets other threads run

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()


def processor() -> tuple[str, str, str]:
    """The system, the model and the instructions that it has."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # on some systems LLVM cannot list them, and goes by the model
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


_FEATURES = processor()[2].split(",")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTERS = 16 if "+sse2" in _FEATURES and "+avx512f" not in _FEATURES else 32


def target_machine() -> Any:
    triple, model, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(model, features, opt=2, jit=True)


def object_file(text: str) -> bytes:
    """Machine code for a module in LLVM's language.

    The loops come fused, unrolled and vectorised, so LLVM's optimiser is not run.
    """
    machine, module = target_machine(), llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()  # this raises, where a later stage would end the process
    return bytes(machine.emit_object(module))


def load(code: bytes, names: Iterable[str]) -> dict[str, Any]:
    """The named functions of an object file."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    # LLVM would end the process, or leave a call to address 0, for a symbol that it cannot find.
    if missing := [name for name in undefined_symbols(code) if not llvm.address_of_symbol(name)]:
        raise OSError(f"the code needs {', '.join(missing)}, which this process lacks")
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    functions: dict[str, Any] = {}
    for name in names:
        if not (address := engine.get_function_address(name)):
            raise OSError(f"the code lacks {name}")
        functions[name] = _PROTOTYPE(address)
        functions[name].engine = engine  # which owns the code
    return functions


def undefined_symbols(code: bytes) -> list[str]:
    """What an object file expects the process to supply, such as `sin`, `memset` or `__chkstk`.

    LLVM's own list of functions will not do, since it adds calls while it writes machine code.
    """

    def read(layout: str, offset: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{layout}", code, offset)

    if code.startswith(b"\x7fELF\x02\x01"):  # 64-bit ELF, which LLVM's JIT uses on Windows too
        start, size, count = read("Q10xHH", 0x28)
        sections = [read("4xI16xQQI", start + i * size) for i in range(count)]
        _, table, size, names = next(x for x in sections if x[0] == 2)  # SHT_SYMTAB
        symbols = [read("I2xH", at) for at in range(table, table + size, 24)]
        starts = [sections[names][1] + name for name, section in symbols if name and not section]
    elif code.startswith(b"\xcf\xfa\xed\xfe"):  # 64-bit Mach-O, in which names start with "_"
        at = 32
        while (command := read("II", at))[0] != 2:  # LC_SYMTAB
            at += command[1]
        table, count, names = read("III", at + 8)
        symbols = [read("IB", table + 16 * i) for i in range(count)]
        starts = [names + name + 1 for name, kind in symbols if not kind & 0x0E]  # N_UNDF
    else:
        raise OSError("only 64-bit Linux, macOS and Windows are supported")
    return [code[start : code.index(0, start)].decode() for start in starts]
