"""Cuts an adapter's source down to what one case runs."""

import ast
from typing import Any

from stepspec.conformance.core.literals import list_literal

_CASE_NAMES = ("config", "mode")


class Undecorate(ast.NodeTransformer):
    """Removes docstrings, annotations, `@reuse`, and `unused` methods that no other method calls."""

    def __init__(self, unused: set[str]):
        self.unused = unused

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        called = {part.attr for part in ast.walk(node) if isinstance(part, ast.Attribute) and _on_self(part)}
        node.body = [item for item in node.body if getattr(item, "name", None) not in self.unused - called]
        # Keep a dataclass's annotations, which define its fields.
        kept = [item for item in node.body if isinstance(item, ast.AnnAssign)] if node.decorator_list else []
        node.body = [item for item in node.body if item not in kept]
        self.generic_visit(node)
        node.body = kept + node.body or [ast.Pass()]
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.decorator_list = [entry for entry in node.decorator_list if ast.unparse(entry) != "reuse"]
        self.generic_visit(node)
        node.body = node.body or [ast.Pass()]
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return (
            None if node.value is None else ast.copy_location(ast.Assign([node.target], self.visit(node.value)), node)
        )

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)


class Specialise(ast.NodeTransformer):
    """Writes the case's values in place of `config.field` and `mode`, and drops the branches that are then dead.

    This is sound for the built-in adapters, where those two names never mean anything else.
    """

    def __init__(self, config: object, mode: str):
        self.config, self.mode = config, mode

    def visit_arguments(self, node: ast.arguments) -> ast.AST:
        node.args = [argument for argument in node.args if argument.arg not in _CASE_NAMES]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        node.args = [argument for argument in node.args if ast.unparse(argument) not in _CASE_NAMES]
        self.generic_visit(node)
        node.keywords = [keyword for keyword in node.keywords if keyword.arg or ast.unparse(keyword.value) != "{}"]
        return _constant_folded(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if ast.unparse(node.value) == "config":
            return ast.parse(list_literal(getattr(self.config, node.attr)), mode="eval").body
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(self.mode) if node.id == "mode" else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        return _constant_folded(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        while len(node.values) > 1 and isinstance(first := node.values[0], ast.Constant):
            if bool(first.value) == isinstance(node.op, ast.Or):
                return first
            node.values.pop(0)
        return node if len(node.values) > 1 else node.values[0]

    def visit_If(self, node: ast.If | ast.IfExp) -> Any:
        self.generic_visit(node)
        if not isinstance(node.test, ast.Constant):
            return node
        return node.body if node.test.value else node.orelse

    visit_IfExp = visit_If

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        self.generic_visit(node)
        returns = [index for index, statement in enumerate(node.body) if isinstance(statement, ast.Return)]
        node.body = node.body[: returns[0] + 1] if returns else node.body
        return node


def _on_self(node: ast.Attribute) -> bool:
    return isinstance(node.value, ast.Name) and node.value.id == "self"


def _constant_folded(node: ast.expr) -> ast.expr:
    if any(isinstance(part, ast.Name) for part in ast.walk(node)):
        return node
    return ast.Constant(eval(ast.unparse(node), {"__builtins__": {}}))
