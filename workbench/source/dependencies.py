"""Which of a module's statements a class or a function depends on."""

import ast

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_INPUT_MAKERS = ("get_inputs", "get_init_inputs")


def needed(body: list[ast.stmt], definition: ast.stmt) -> list[ast.stmt]:
    """The definition and all that it depends on, in their order. Imports are left out."""
    found: list[ast.stmt] = [definition]
    for node in found:
        names = _uses(node)
        found += [other for other in body if other not in found and binds(other) & names]
    return [node for node in body if node in found]


def binds(node: ast.stmt) -> set[str]:
    if isinstance(node, DEFINITIONS):
        return {node.name} - {*_INPUT_MAKERS}
    if isinstance(node, ast.Import | ast.ImportFrom) or "__main__" in ast.unparse(node):
        return set()
    inner = list(ast.walk(node))
    stored = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    defined = {n.name for n in inner if isinstance(n, DEFINITIONS)}
    return stored | defined | {(n.asname or n.name).partition(".")[0] for n in inner if isinstance(n, ast.alias)}


def _uses(node: ast.stmt) -> set[str]:
    inner = list(ast.walk(node))
    parameters = {n.arg for n in inner if isinstance(n, ast.arg)}
    read = {n.id for n in inner if isinstance(n, ast.Name)}
    # A name that is a parameter of one method may be the module's in another.
    scopes = [n for n in inner if isinstance(n, ast.FunctionDef)]
    free = {
        name
        for scope in scopes
        for name in {n.id for n in ast.walk(scope) if isinstance(n, ast.Name)}
        - {n.arg for n in ast.walk(scope) if isinstance(n, ast.arg)}
    }
    defaults = {n.id for scope in scopes for n in ast.walk(scope.args) if isinstance(n, ast.Name)}
    return (read - parameters) | free | defaults
