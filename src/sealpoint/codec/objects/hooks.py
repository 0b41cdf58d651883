"""Where a model's own code stands between its fields and their dumped form."""

from collections.abc import Iterator
from typing import Any

_INPUT_HOOKS = ("function-before", "function-wrap", "function-plain")


def hooked_fields(model: Any) -> tuple[set[str], set[str]]:
    """Return the fields that have a serializer, and those whose validators read input."""
    serialized, parsed = set(), set()
    for name, schema in _field_schemas(model).items():
        for node in _nodes(schema):
            if _is_custom(node.get("serialization")):
                serialized.add(name)
            if node.get("type") in _INPUT_HOOKS and _is_custom(node):
                parsed.add(name)
    decorators, everything = model.__pydantic_decorators__, set(model.__pydantic_fields__)
    if decorators.model_serializers:
        serialized = everything
    if any(validator.info.mode != "after" for validator in decorators.model_validators.values()):
        parsed = everything
    return serialized, parsed


def _field_schemas(model: Any) -> dict[str, Any]:
    schema = model.__pydantic_core_schema__ if model.__pydantic_complete__ else {}
    for node in _nodes(schema, into_models=True):
        if node.get("type") == "model" and node.get("cls") is model:
            inner = node["schema"]
            if node.get("root_model"):
                return {"root": inner}
            while "fields" not in inner and "schema" in inner:
                inner = inner["schema"]
            return dict(inner.get("fields", {}))
    return {}


def _nodes(schema: Any, *, into_models: bool = False) -> Iterator[dict[str, Any]]:
    pending = [schema]
    while pending:
        node = pending.pop()
        if type(node) in (list, tuple):
            pending += node
        elif type(node) is dict and (into_models or node.get("type") != "model"):
            yield node
            pending += (part for key, part in node.items() if key not in ("default", "metadata"))


def _is_custom(node: Any) -> bool:
    """Return whether a schema's function may change a value. Of pydantic's, only encoders do."""
    function = node.get("function") if type(node) is dict else None
    function = function.get("function") if type(function) is dict else function
    if function is None:
        return False
    function = getattr(function, "func", function)
    module = str(getattr(function, "__module__", ""))
    return not module.startswith("pydantic") or "Encoded" in repr(function)
