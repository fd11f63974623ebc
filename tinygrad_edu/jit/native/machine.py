"""From the loops' source to machine code.

`numba.njit` would do, but it is built for any Python at all. These loops need three of its stages
(read the bytecode, infer the types, write LLVM IR) and one run of LLVM's optimiser, which together
take a fraction of the time. What comes out needs nothing of Numba's in order to run.

These stages are not public, so build.py tries them out before it trusts them.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import callconv, compiler, funcdesc, lowering, targetconfig, typed_passes
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from .intrinsics import BYTES, I32, I64
from .linker import DATA_OFFSET, ITEMS_OFFSET, target_machine


class Library:
    """Collects the IR of a function and of those that it calls, in place of Numba's own class."""

    def __init__(self) -> None:
        self.modules: dict[str, None] = {}
        self.hints: list[tuple[Any, int]] = []  # a loop's last block, and its `interleave`

    def create_ir_module(self, name: str) -> Any:
        return ir.Module(name)

    def add_ir_module(self, module: Any) -> None:
        for block, count in self.hints:
            # LLVM reads this from the jump back to the top, in a node that starts with itself.
            hint = module.add_metadata(["llvm.loop.interleave.count", I32(count)])
            loop = ir.MDValue(module, [], str(len(module.metadata)))
            loop.operands = loop, hint
            block.terminator.set_metadata("llvm.loop", loop)
        self.modules[str(module)] = None

    def add_linking_library(self, library: Any) -> None:
        """Numba offers its memory manager, of which the loops have no need."""


class Translation(NamedTuple):
    description: Any  # its name and its types
    library: Library


@functools.cache
def _context() -> Any:
    """With NumPy's error model, dividing by 0 gives inf and needs no branch."""
    context = cpu_target.target_context
    context.refresh()
    errors = callconv.create_error_model("numpy", context)
    return context.subtarget(error_model=errors, enable_nrt=False)


def _translate(function: Callable[..., Any], kinds: tuple[Any, ...], inline: bool) -> Translation:
    context, library = _context(), Library()
    with targetconfig.ConfigStack().enter(compiler.Flags()), context.push_code_library(library):
        code = compiler.run_frontend(function)
        typed = typed_passes.type_inference_stage(
            context.typing_context, context, code, kinds, None
        )
        # noalias promises that no array that is written overlaps another.
        description = funcdesc.PythonFunctionDescriptor.from_specialized_function(
            code, *typed[:3], context.mangler, inline=inline, noalias=True, abi_tags=()
        )
        lowering.Lower(context, library, description, code).lower()
    return Translation(description, library)


_translate_once = functools.cache(_translate)


def inlined(function: Callable[..., Any], **variants: Callable[..., Any]) -> Any:
    """Let compiled code call a function of floats, or its variant for the type at hand."""

    def typer(typing: Any, *kinds: Any) -> Any:
        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            callee = _translate_once(variants.get(kinds[0].name, function), kinds, True)
            context.active_code_library.modules |= callee.library.modules
            values = [builder.extract_value(values[0], i) for i in range(len(kinds))]
            return _call(builder, callee, values)

        return kinds[0](types.StarArgTuple.from_types(kinds)), codegen

    return intrinsic(typer)


def _call(builder: Any, callee: Translation, values: Sequence[Any]) -> Any:
    context, description = _context(), callee.description
    function = context.declare_function(builder.module, description)
    _, result = context.call_conv.call_function(
        builder, function, description.restype, description.argtypes, values
    )
    return result


def _entry(module: Any, name: str, callee: Translation) -> None:
    """Define name(tuple of arrays), which calls the loops on the arrays' memory."""
    entry = ir.Function(module, ir.FunctionType(I64, [BYTES]), name)
    builder = ir.IRBuilder(entry.append_basic_block())

    def pointer_at(base: Any, offset: int, kind: Any) -> Any:
        return builder.load(builder.bitcast(builder.gep(base, [I64(offset)]), kind.as_pointer()))

    pointers = []
    for i, kind in enumerate(callee.description.argtypes):
        array = pointer_at(entry.args[0], ITEMS_OFFSET + i * tuple.__itemsize__, BYTES)
        pointers.append(pointer_at(array, DATA_OFFSET, _context().get_value_type(kind)))
    builder.ret(builder.zext(_call(builder, callee, pointers), I64))


def compile_module(
    source: str, signatures: Mapping[str, Sequence[str]], namespace: Mapping[str, Any]
) -> Any:
    """LLVM IR for the functions of `source`, each of which takes pointers to the given dtypes."""
    names = {**namespace, "__name__": __name__}
    exec(source, names)
    with global_compiler_lock:
        entries, library = ir.Module(), Library()
        for name, dtypes in signatures.items():
            kinds = tuple(types.CPointer(from_dtype(np.dtype(dtype))) for dtype in dtypes)
            callee = _translate(names[name], kinds, inline=False)
            library.modules |= callee.library.modules
            _entry(entries, name, callee)
        module = llvm.parse_assembly(str(entries))
        for text in library.modules:
            module.link_in(llvm.parse_assembly(text))
        for symbol in (*module.functions, *module.global_variables):
            if not symbol.is_declaration and symbol.name not in signatures:
                symbol.linkage = "internal"
        return _optimise(module)


def _optimise(module: Any) -> Any:
    machine = target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.loop_interleaving = True
    # Unrolling is slow to compile, and would undo the choice of the loop to vectorise.
    options.loop_unrolling = options.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    # LLVM ends the process if it cannot link a function, so find that out here.
    for function in module.functions:
        if function.is_declaration and re.search("numba|NRT", function.name):
            raise RuntimeError(f"the code would need {function.name} in order to run")
    return module
