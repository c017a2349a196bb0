"""What a module's source says, apart from its comments, docstrings and layout."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

ONLY_AS_A_SCRIPT = "__name__ == '__main__'"
IMPORTERS = ("import_module", "__import__")


def parse(source: bytes) -> ast.Module:
    """The statements that run when the module is imported."""
    tree = ast.parse(source)
    statements = []
    for statement in tree.body:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == ONLY_AS_A_SCRIPT:
            statements += statement.orelse
        else:
            statements.append(statement)
    tree.body = statements
    return tree


def outline(tree: ast.Module) -> Any:
    """The tree as plain values. Docstrings stay only in a module that reads some object's `__doc__`."""
    reads_docs = any(isinstance(node, ast.Attribute) and node.attr == "__doc__" for node in ast.walk(tree))

    def does_nothing(node: object) -> bool:
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return isinstance(node, ast.Pass) or (is_text and not reads_docs)

    def plain(node: Any) -> Any:
        if isinstance(node, list):
            return [plain(child) for child in node if not does_nothing(child)]
        if isinstance(node, ast.Constant):
            return repr(node.value)
        if not isinstance(node, ast.AST):
            return node
        # Empty fields are left out, since each version of Python adds some.
        parts = {name: plain(child) for name, child in ast.iter_fields(node)}
        return [type(node).__name__, {name: part for name, part in parts.items() if part not in (None, [])}]

    return plain(tree)


def imported_names(tree: ast.Module) -> Iterator[str]:
    """Every name that may stand for an imported module, also inside functions. Some start with dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = "." * node.level + (f"{node.module}." if node.module else "")
            yield from (start + alias.name for alias in node.names)
        elif isinstance(node, ast.Call) and node.args and ast.unparse(node.func).endswith(IMPORTERS):
            name = node.args[0]
            if isinstance(name, ast.Constant) and isinstance(name.value, str):
                yield name.value


def constants(tree: ast.Module) -> dict[str, Any]:
    """The module's variables that are set once, to a literal that cannot change, with their values."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    times_set = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    found = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name) and times_set[target.id] == 1:
                with suppress(ValueError, TypeError):
                    value = ast.literal_eval(statement.value)
                    hash(value)
                    found[target.id] = value
    return found
