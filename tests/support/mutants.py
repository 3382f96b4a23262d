"""One-operator mutants of an index function, judged by enumeration."""

import ast
import inspect

SWAPS = [
    [ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Mod],
    [ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq],
    [ast.BitAnd, ast.BitOr],
]


def mutants(function):
    """Each function that differs from `function` in one operator, with its source."""
    tree = ast.parse(inspect.getsource(function))
    for node in [n for statement in tree.body[0].body for n in ast.walk(statement)]:
        if not isinstance(node, ast.BinOp | ast.Compare):
            continue
        field = "op" if isinstance(node, ast.BinOp) else "ops"
        original = getattr(node, field)
        kind = type(original if field == "op" else original[0])
        for other in (k for family in SWAPS if kind in family for k in family if k is not kind):
            setattr(node, field, other() if field == "op" else [other()])
            scope = dict(function.__globals__)
            exec(compile(tree, "<mutant>", "exec"), scope)
            yield ast.unparse(node), scope[function.__name__]
        setattr(node, field, original)


def broken_obligation(function, cases):
    """The name of one that enumeration shows to be false, or None."""
    try:
        maps = [[function(slot, *args) for slot in range(size)] for size, args in cases]
    except ZeroDivisionError:
        return "defined"
    if any(not 0 <= value < len(values) for values in maps for value in values):
        return "in-range"
    return "injective" if any(len(set(values)) < len(values) for values in maps) else None
