"""What a compiled function does, apart from its docstring and layout. A notebook has no source to read."""

import dis
from bisect import bisect_left
from collections.abc import Iterator
from types import CodeType
from typing import Any

from icl_lab.files import fingerprint

FILLERS = ("NOP", "EXTENDED_ARG")  # they come and go with line breaks and docstrings


def code_digest(code: CodeType) -> str:
    """A hash of the instructions, which holds for one version of Python."""
    bytecode: Any = dis.Bytecode(code)
    instructions = [each for each in bytecode if each.opname not in FILLERS]
    offsets = [each.offset for each in instructions]

    def operand(instruction: dis.Instruction) -> Any:
        if instruction.opcode in dis.hasjrel:
            return bisect_left(offsets, instruction.argval)
        if instruction.opcode in dis.hasconst:
            return _constant(code.co_consts[instruction.arg or 0])
        return instruction.argrepr or instruction.arg

    handlers = [
        [bisect_left(offsets, offset) for offset in (entry.start, entry.end, entry.target)]
        for entry in bytecode.exception_entries
    ]
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return fingerprint([arguments, [[each.opname, operand(each)] for each in instructions], handlers])


def _constant(value: object) -> Any:
    if isinstance(value, CodeType):
        return code_digest(value)
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    return repr(value)


def nested(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def global_names(code: CodeType) -> set[str]:
    instructions = (each for inner in nested(code) for each in dis.get_instructions(inner))
    return {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}


def imported_names(code: CodeType) -> Iterator[str]:
    """Every name that may stand for a module that the code imports."""
    for inner in nested(code):
        module = ""
        for instruction in dis.get_instructions(inner):
            if instruction.opname == "IMPORT_NAME":
                module = instruction.argval
                yield module
            elif instruction.opname == "IMPORT_FROM":
                yield f"{module}.{instruction.argval}"
