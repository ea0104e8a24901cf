"""The profile's JSON Schema, by which an editor completes and checks its keys."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from mcp_acceptance.profile.credentials import ROLES
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.values import ONE_OR_MANY


class _TomlSchemaGenerator(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        # TOML has no null: a key that has no value is omitted.
        return self.generate_inner(schema["schema"])

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        json_schema = super().function_before_schema(schema)
        is_list = schema["function"]["function"] is ONE_OR_MANY.func
        return {"anyOf": [json_schema, json_schema["items"]]} if is_list else json_schema

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def render_json_schema() -> str:
    schema = Profile.model_json_schema(schema_generator=_TomlSchemaGenerator)
    for table in (schema, *schema["$defs"].values()):
        for field in table.get("properties", {}).values():
            if field.get("default") is None:
                field.pop("default", None)
    policy = schema["properties"]["policy"]
    policy["anyOf"] = [{"$ref": policy.pop("$ref")}, {"type": "string"}]
    identities = schema["properties"]["identities"]
    identities["properties"] = dict.fromkeys(ROLES, identities["additionalProperties"])
    return json.dumps({"$schema": _TomlSchemaGenerator.schema_dialect, **schema}, indent=2) + "\n"
