"""Label selectors, in Ray's syntax: `a`, `!a`, `in(a,b)` and `!in(a,b)`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

NODE_ID_LABEL = "ray.io/node-id"
NODE_GROUP_LABEL = "ray.io/node-group"
ACCELERATOR_LABEL = "ray.io/accelerator-type"


class Constraint(NamedTuple):
    key: str
    values: tuple[str, ...]
    negated: bool

    def matches(self, labels: Mapping[str, str]) -> bool:
        return (labels.get(self.key) in self.values) != self.negated

    @property
    def expression(self) -> str:
        listed = self.values[0] if len(self.values) == 1 else f"in({','.join(self.values)})"
        return "!" * self.negated + listed


Selector = tuple[Constraint, ...]


def parse_selector(expressions: Mapping[str, str] | None) -> Selector:
    constraints = []
    for key, expression in sorted((expressions or {}).items()):
        body = expression.removeprefix("!")
        is_list = body.startswith("in(") and body.endswith(")")
        values = sorted({value.strip() for value in body[3:-1].split(",")}) if is_list else [body]
        constraints.append(Constraint(key, tuple(values), expression.startswith("!")))
    return tuple(constraints)


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return not selector or all(constraint.matches(labels) for constraint in selector)


def as_expressions(selector: Selector) -> dict[str, str]:
    return {constraint.key: constraint.expression for constraint in selector}
