"""The allow-list: the bytecode, functions and classes that the compiler fully understands.

Whatever is not listed here makes the function run uncompiled, so a new Python version or an
unforeseen construct is slow, and never wrong.
"""

import builtins
import contextlib
import dataclasses
import dis
import enum
import functools
import importlib
import itertools
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..core import dispatch
from ..symbolic.expr import Untraceable

# The instructions of Python 3.11 to 3.14, but for those that catch an error, delete a variable or
# an attribute, define a class or await. An error that is caught is a branch that leaves no check.
INSTRUCTIONS = """
    NOP RESUME EXTENDED_ARG NOT_TAKEN POP_TOP PUSH_NULL COPY SWAP RETURN_VALUE RETURN_CONST
    LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT LOAD_ASSERTION_ERROR RAISE_VARARGS RERAISE
    LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW DELETE_FAST
    LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST
    LOAD_GLOBAL STORE_GLOBAL LOAD_DEREF STORE_DEREF LOAD_CLOSURE MAKE_CELL COPY_FREE_VARS
    LOAD_ATTR LOAD_METHOD LOAD_SUPER_ATTR STORE_ATTR IMPORT_NAME IMPORT_FROM
    BINARY_OP BINARY_SUBSCR BINARY_SLICE STORE_SUBSCR STORE_SLICE COMPARE_OP CONTAINS_OP IS_OP
    UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE TO_BOOL
    BUILD_LIST BUILD_TUPLE BUILD_SET BUILD_MAP BUILD_CONST_KEY_MAP BUILD_SLICE BUILD_STRING
    LIST_APPEND LIST_EXTEND LIST_TO_TUPLE SET_ADD SET_UPDATE MAP_ADD DICT_MERGE DICT_UPDATE
    UNPACK_SEQUENCE UNPACK_EX FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC CONVERT_VALUE
    PRECALL KW_NAMES CALL CALL_KW CALL_FUNCTION_EX MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE
    JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP
    POP_JUMP_IF_FALSE POP_JUMP_IF_TRUE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE
    POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_TRUE
    POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE GET_ITER FOR_ITER END_FOR POP_ITER
    RETURN_GENERATOR YIELD_VALUE GET_YIELD_FROM_ITER SEND END_SEND CLEANUP_THROW
    BEFORE_WITH LOAD_SPECIAL PUSH_EXC_INFO WITH_EXCEPT_START POP_EXCEPT
    GET_LEN MATCH_CLASS MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE
    INTRINSIC_LIST_TO_TUPLE INTRINSIC_UNARY_POSITIVE INTRINSIC_STOPITERATION_ERROR
"""
# Other special attributes, such as __dict__ and __globals__, could tell a copy from its original.
SPECIAL_ATTRIBUTES = "__init__ __post_init__ __call__ __setattr__ __getitem__ __len__"
UNSAFE_ATTRIBUTES = ("tofile", "dump", "vjps")  # these lead to a file, or to an op's real rules

# Functions and classes whose results depend on their arguments alone. To these are added NumPy's
# ufuncs and number types, and every NumPy function that a Tensor supports.
PURE = {
    "builtins": """abs all any bool callable dict divmod enumerate filter float format frozenset int
        isinstance iter len list map max min next object pow range repr reversed round set slice
        sorted str sum super tuple zip NotImplemented""",
    "math": """acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees erf
        erfc exp exp2 expm1 fabs factorial floor fmod fsum gamma gcd hypot isclose isfinite isinf
        isnan isqrt lcm lgamma log log10 log1p log2 pow prod radians sin sinh sqrt tan tanh
        trunc""",
    "operator": "add sub mul truediv floordiv mod pow matmul neg lt le gt ge eq ne itemgetter",
    "functools": "partial reduce",
    "itertools": "accumulate chain combinations islice pairwise product repeat starmap zip_longest",
    "numbers": "Number Real Integral",
    "numpy": """ndarray dtype finfo iinfo errstate array asarray zeros ones full eye identity arange
        logspace tri indices ndindex tril_indices triu_indices diag_indices issubdtype unique
        broadcast_shapes""",
}
PURE_IN_SCIPY = "logsumexp softmax log_softmax polygamma"  # of scipy.special, with its ufuncs

_INSTRUCTIONS, _SPECIAL_ATTRIBUTES = set(INSTRUCTIONS.split()), set(SPECIAL_ATTRIBUTES.split())
_PURE = {
    id(getattr(importlib.import_module(module), name))
    for module, names in PURE.items()
    for name in names.split()
}
_PACKAGE = __name__.partition(".")[0]
_ENGINE = "core ops nn losses optim joined numpy_functions transforms nested sparsity"
_ERRSTATE_WRAPPER = np.errstate()(abs).__code__
_SINGLETONS = (types.NoneType, bool, types.EllipsisType)
_ATOMS = (*_SINGLETONS, int, float, complex, str, bytes, range, object)
_NUMPY_ATOMS = np.number | np.bool_ | np.str_ | np.dtype


def not_allowed(label: str, value: object) -> Untraceable:
    """The reason to give for a value that is not on the list."""
    owner = getattr(value, "__self__", value) if callable(value) else value
    if "random" in f"{home(owner)}.{home(type(owner))}".replace("_", "").split("."):
        return Untraceable(f"it uses `{label}`; draw from a np.random.Generator made outside it")
    kind = "" if callable(value) else f", a {type(value).__name__}"
    kind = f", an array of {value.dtype}" if type(value) is np.ndarray else kind
    return Untraceable(f"it uses `{label}`{kind}, which is not on its allow-list")


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from code_objects(inner)


def _neighbours(code: types.CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction]]:
    for part in code_objects(code):
        instructions = (i for i in dis.get_instructions(part) if i.opname != "EXTENDED_ARG")
        yield from itertools.pairwise(instructions)


@functools.lru_cache(maxsize=1024)
def check_code(code: types.CodeType) -> None:
    """Raise Untraceable unless every instruction is on the list."""
    for before, this in _neighbours(code):
        name = this.argrepr if this.opname.startswith("CALL_INTRINSIC") else this.opname
        attribute = this.argval if name.endswith(("_ATTR", "_METHOD", "_FROM")) else ""
        compares_classes = attribute == "__class__" and code.co_name == "__eq__"  # as a dataclass's
        special = attribute.startswith("__") and not compares_classes
        if before.opname == "PUSH_EXC_INFO" and name != "WITH_EXCEPT_START":
            what = "a try statement"
        elif name not in _INSTRUCTIONS:
            what = "a del statement" if name.startswith("DELETE") else f"the instruction {name}"
        elif (special and attribute not in _SPECIAL_ATTRIBUTES) or attribute in UNSAFE_ATTRIBUTES:
            what = f"`{attribute}`"
        else:
            continue
        raise Untraceable(f"it uses {what}, in {code.co_name}")


@functools.lru_cache(maxsize=1024)
def compares_identity(code: types.CodeType) -> bool:
    """Whether it uses `is` other than with None, True or False."""
    return any(
        b.opname == "IS_OP" and not (a.opname == "LOAD_CONST" and type(a.argval) in _SINGLETONS)
        for a, b in _neighbours(code)
    )


def home(value: object) -> str:
    """The module that defines a function or a class, whatever a decorator has copied onto it."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(dict.get(value.__globals__, "__name__"))
    return str(getattr(value, "__module__", None))


def is_pure(value: Any) -> bool:
    """Whether this is one of the listed functions or classes of Python, NumPy and SciPy."""
    if id(value) in _PURE:
        return True
    if type(value) is type(np.sum):
        with contextlib.suppress(TypeError):  # which says that a Tensor does not support it
            return bool(dispatch.find(value))
    if isinstance(value, type):
        is_number = issubclass(value, np.number | np.bool_) and home(value) == "numpy"
        return is_number or (issubclass(value, Exception) and value in vars(builtins).values())
    if not isinstance(value, np.ufunc | types.FunctionType):
        return False
    name, special = value.__name__, sys.modules.get("scipy.special")
    if isinstance(value, np.ufunc):  # by name, since np.frompyfunc makes a ufunc of any function
        return any(getattr(module, name, None) is value for module in (np, special))
    return name in PURE_IN_SCIPY.split() and getattr(special, name, None) is value


def is_engine(value: object) -> bool:
    """Whether this function or class is the engine's own, and so reads no state of its own."""
    if isinstance(value, types.FunctionType) and value.__code__ is _ERRSTATE_WRAPPER:
        return True
    package, _, module = home(value).partition(".")
    return package == _PACKAGE and module.partition(".")[0] in _ENGINE.split()


def is_users(value: object) -> bool:
    """Whether this function or class may be copied and traced through, line by line.

    Python's own, such as loggers and queues, are there for their effects.
    """
    package = home(value).partition(".")[0]
    if package == "types":  # where Python 3.11 puts what make_dataclass generates
        generated = getattr(getattr(value, "__code__", None), "co_filename", "") == "<string>"
        return generated or dataclasses.is_dataclass(value)
    if package == _PACKAGE:
        return home(value).startswith(f"{_PACKAGE}.models")
    return package not in sys.stdlib_module_names and package not in ("numpy", "scipy", "pandas")


def is_atom(value: Any) -> bool:
    """Whether a value can never change."""
    kind = type(value)
    if kind is slice:
        return all(map(is_atom, (value.start, value.stop, value.step)))
    if kind is frozenset:
        return all(map(is_atom, value))
    if issubclass(kind, enum.Enum):
        return is_data_only(kind)
    return kind in _ATOMS or (issubclass(kind, _NUMPY_ATOMS) and not is_users(kind))


def is_data_only(kind: type) -> bool:
    """Whether this is an Enum or a named tuple to which the user has added nothing."""
    if issubclass(kind, enum.Enum):
        members = kind.__members__.values()
        names, values = [*kind.__members__], [member.value for member in members]
        added = [item for member in members for item in vars(member).items()]
    elif issubclass(kind, tuple) and hasattr(kind, "_field_defaults") and not kind.__dictoffset__:
        names = [*kind._fields, "_fields", "_field_defaults"]  # type: ignore[attr-defined]
        values, added = [*kind._field_defaults.values()], []
    else:
        return False
    added += [item for base in filter(is_users, kind.__mro__) for item in vars(base).items()]
    for name, member in added:
        function = getattr(member, "__func__", member)
        if isinstance(function, types.FunctionType) and not name.startswith("__annotate"):
            if is_users(function) and not home(function).startswith("namedtuple_"):
                return False
        elif name not in names and not name[0] == name[-1] == "_":  # as Python's own are named
            return False
    return all(map(is_atom, values))


def same(a: Any, b: Any) -> bool:
    """Whether two atoms act alike. 1, 1.0 and True do not, nor do 0.0 and -0.0."""
    return type(a) is type(b) and repr(a) == repr(b) and bool(a == b or a != a)
