"""Tool definitions, and validation of the few JSON Schema keywords that they use."""

from collections.abc import Callable
from dataclasses import dataclass

TYPES = {"string": str, "integer": int, "boolean": bool, "object": dict, "array": list}


@dataclass
class Tool:
    name: str
    description: str
    schema: dict
    run: Callable
    writes: bool = False
    output_schema: dict | None = None

    def build_definition(self):
        return {
            "name": self.name,
            "description": self.description,
            "inputSchema": self.schema,
            "annotations": {"readOnlyHint": not self.writes},
        } | ({"outputSchema": self.output_schema} if self.output_schema else {})


def define_string(max_length=4000, min_length=1):
    return {"type": "string", "minLength": min_length, "maxLength": max_length}


def define_integer(minimum=1, maximum=10**9):
    return {"type": "integer", "minimum": minimum, "maximum": maximum}


def define_enum(*values):
    return {"type": "string", "enum": list(values)}


def define_object(optional=None, /, **required):
    properties = required | (optional or {})
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def find_errors(schema, value, path="arguments"):
    """Yield validation errors. They never quote `value`, which may be a secret."""
    if type(value) is not TYPES[schema["type"]]:
        yield f"{path} must be of type {schema['type']}"
    elif "enum" in schema and value not in schema["enum"]:
        yield f"{path} must be one of {schema['enum']}"
    elif "minimum" in schema and not schema["minimum"] <= value <= schema["maximum"]:
        yield f"{path} is out of range"
    elif "minLength" in schema and not schema["minLength"] <= len(value) <= schema["maxLength"]:
        yield f"{path} has an invalid length"
    elif "items" in schema:
        for item in value:
            yield from find_errors(schema["items"], item, f"{path}[]")
    elif "properties" in schema:
        yield from (f"{path}.{name} is required" for name in schema["required"] if name not in value)
        for name, item in value.items():
            if name in schema["properties"]:
                yield from find_errors(schema["properties"][name], item, f"{path}.{name}")
            else:
                yield f"{path} has an unknown property"
