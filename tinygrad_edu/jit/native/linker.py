"""Load machine code, and call it from Python at the least cost.

A compiled function takes one tuple of arrays and finds their memory itself, which is several times
faster than having each argument converted. It trusts their shapes, types and layouts.
"""

import ctypes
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


def target_machine() -> Any:
    triple, model, features = processor()
    return llvm.Target.from_triple(triple).create_target_machine(model, features, opt=2, jit=True)


def link(code: bytes, names: Iterable[str]) -> dict[str, Any]:
    """The named functions of an object file."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    functions: dict[str, Any] = {n: _PROTOTYPE(engine.get_function_address(n)) for n in names}
    for function in functions.values():
        function.engine = engine  # which owns the code
    return functions
