"""The operations in OpenAPI. It is written when first asked for, so that a server starts sooner."""

from typing import Any, get_origin

from pydantic import TypeAdapter
from pydantic.json_schema import JsonSchemaMode

from rowtide.remote import media
from rowtide_agents.data import wire
from rowtide_agents.data.operations import OPERATIONS
from rowtide_agents.data.operations.operation import Page
from rowtide_app.http import parameters
from rowtide_app.http.data.operations import Glance


def describe(document: dict[str, Any]) -> None:
    wanted: list[tuple[str, JsonSchemaMode, TypeAdapter[Any]]] = []
    for name, each in OPERATIONS.items():
        wanted += [(name, "validation", TypeAdapter(each.arguments)), (name, "serialization", each.answer)]
    schemas, shared = TypeAdapter.json_schemas(wanted, ref_template="#/components/schemas/data.{model}")
    document["components"]["schemas"] |= {f"data.{name}": each for name, each in shared["$defs"].items()}
    for name, each in OPERATIONS.items():
        is_paged = get_origin(each.signature.return_annotation) is Page
        answer = {media.JSON: {"schema": schemas[name, "serialization"]}}
        document["paths"][f"{wire.PREFIX}/{name}"] = {
            "post": {
                "tags": ["data"],
                "operationId": f"data_{name}",
                "description": each.description,
                "parameters": parameters.documented(Glance) if is_paged else [],
                "requestBody": {"content": {media.JSON: {"schema": schemas[name, "validation"]}}},
                "responses": {
                    "200": {"description": "It is done." if each.writes else "The answer.", "content": answer}
                },
            }
        }
