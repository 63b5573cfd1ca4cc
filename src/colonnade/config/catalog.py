"""Components and their options as plain values, for people and for editors."""

import inspect
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from colonnade.registry import BUILT_IN, Component, components

_BOUNDS = {"minimum": ">=", "exclusiveMinimum": ">", "maximum": "<=", "exclusiveMaximum": "<"}
_TYPE_NAMES = {"string": "text", "object": "mapping", "array": "list"}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}  # One plugin's unusual annotation shouldn't cost the whole schema.

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(model: type[BaseModel], prefix: str = "") -> dict[str, Any]:
    """Return the model's JSON Schema. It refers to the entries of its `$defs` by `prefix` and their key."""
    return model.model_json_schema(ref_template=f"#/$defs/{prefix}{{model}}", schema_generator=_Generator)


def summary(component: Component) -> str:
    """Return the first paragraph of the class's own docstring."""
    return " ".join(inspect.cleandoc(component.cls.__doc__ or "").split("\n\n")[0].split())


def catalog() -> list[dict[str, Any]]:
    """Return every component, with the feature types that it serves and its options."""
    names = [each.name for each in components("feature_type")]
    found = []
    for kind in BUILT_IN:
        for component in components(kind):
            types = names if component.feature_types else []
            found.append(
                {
                    "kind": kind,
                    "name": component.name,
                    "feature_types": [name for name in types if component in components(kind, name)],
                    "description": summary(component),
                    "plugin": None if component.built_in else component.cls.__module__,
                    "options": options(component.schema),
                }
            )
    return found


def options(model: type[BaseModel]) -> list[dict[str, Any]]:
    """Return each key of a section with the values that it takes, its default and its description."""
    schema = json_schema(model)
    return [
        {
            "name": name,
            "values": _values(field, schema.get("$defs", {})),
            "required": name in schema.get("required", ()),
            "default": field.get("default"),
            "description": field.get("description", ""),
        }
        for name, field in schema["properties"].items()
    ]


def _values(field: Mapping[str, Any], definitions: Mapping[str, Any]) -> str:
    """What a key takes, as in `integer > 0 | auto`."""
    if "$ref" in field:
        return _values(definitions[field["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in field:
        return " | ".join(_values(each, definitions) for each in field["anyOf"])
    if "enum" in field or "const" in field:
        choices = field.get("enum") or [field["const"]]
        return " | ".join(each if isinstance(each, str) else json.dumps(each) for each in choices)
    if "properties" in field:
        return f"{{{', '.join(field['properties'])}}}"
    if "prefixItems" in field:
        return f"[{', '.join(_values(each, definitions) for each in field['prefixItems'])}]"
    if field.get("items"):
        return f"list of {_values(field['items'], definitions)}"
    kind = field.get("type", "anything")
    bounds = " and ".join(f"{sign} {field[key]:g}" for key, sign in _BOUNDS.items() if key in field)
    return f"{_TYPE_NAMES.get(kind, kind)} {bounds}".rstrip()
