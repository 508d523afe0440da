"""Learn from a function's bytecode what it cannot do, and save the work that only that would need.

Each answer errs on the cautious side: bytecode that this module does not know costs speed, and changes no result.
"""

import builtins
import dis
import sys
from collections.abc import Sequence
from types import CodeType, FunctionType, MethodType
from typing import Any

_SEE_LOCALS = {"locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals", "_getframe", "currentframe"}
_DEBUGGERS = ("pydevd", "debugpy")


def fields_read(function: Any) -> frozenset[str] | None:
    """Give the fields that `function` reads from its first argument, or `None` where it may need them all.

    Only `doc["name"]` and `doc.get("name", constant)` count, so no function can tell that the others are missing.
    Gain: 1.3 µs of a 10 µs request.
    """
    position = 0
    if isinstance(function, MethodType):
        function, position = function.__func__, 1
    if not isinstance(function, FunctionType) or sys.gettrace() or any(name in sys.modules for name in _DEBUGGERS):
        return None
    code = function.__code__
    if code.co_argcount <= position or _SEE_LOCALS.intersection(code.co_names):
        return None
    document = code.co_varnames[position]
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("EXTENDED_ARG", "PRECALL")]
    fields = set()
    for index, each in enumerate(instructions):
        if each.opcode in dis.haslocal or each.opcode in dis.hasfree:
            # One instruction may name two variables; only the last is left on top of the stack.
            *others, last = each.argval if isinstance(each.argval, tuple) else (each.argval,)
            if document in others:
                return None
            if last == document:
                if "LOAD_FAST" not in each.opname or (field := _field(instructions[index + 1 : index + 5])) is None:
                    return None
                fields.add(field)
    return frozenset(fields)


def _field(instructions: Sequence[dis.Instruction]) -> str | None:
    """Give the field that `instructions` take from the document on top of the stack."""
    match [(each.opname, each.argval) for each in instructions]:
        case [("LOAD_CONST", str(field)), ("BINARY_SUBSCR", _), *_]:
            return field
        case [("LOAD_METHOD" | "LOAD_ATTR", "get"), ("LOAD_CONST", str(field)), *call]:
            match call:
                case [("CALL", 1), *_] | [("LOAD_CONST", _) | ("BUILD_MAP" | "BUILD_LIST", 0), ("CALL", 2)]:
                    return field
    return None


def awaits(function: Any) -> bool:
    """Whether an async function may suspend. One that cannot needs no asyncio task to run beside others.

    Gain: five small steps with a fan-out take 14 µs instead of 31.
    """
    code = getattr(function, "__code__", None)
    return type(code) is not CodeType or any(each.opname == "YIELD_VALUE" for each in dis.get_instructions(code))


def is_self_contained(function: Any) -> bool:
    """Whether `function` reaches only its arguments and builtins, so that what it gives needs no copy.

    Gain: 1.7 µs on those five steps, and a copy of the whole document between any two.
    """
    if (
        not isinstance(function, FunctionType)
        or function.__closure__
        or function.__defaults__
        or function.__kwdefaults__
    ):
        return False
    pending = [function.__code__]
    for code in pending:  # Comprehensions and inner functions have code of their own.
        pending += [each for each in code.co_consts if isinstance(each, CodeType)]
        for each in dis.get_instructions(code):
            if each.opname == "IMPORT_NAME" or ("GLOBAL" in each.opname and not _is_harmless(each.argval, function)):
                return False
    return True


def _is_harmless(name: str, function: FunctionType) -> bool:
    if name in function.__globals__:
        return type(function.__globals__[name]) in (str, int, float, bool, bytes)
    return hasattr(builtins, name) and name not in (*_SEE_LOCALS, "globals", "__import__")
