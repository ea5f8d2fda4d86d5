"""The OpenAPI document, and a page that lists it with no script and nothing from another site."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.responses import HTMLResponse

from rowtide_app.http import data
from rowtide_app.http.gate import OPEN_PATHS

DESCRIPTION = (
    "Send Authorization: Bearer TOKEN, or Basic with account:TOKEN, or show a client certificate. "
    "Rowtide-Account chooses among a credential's accounts, Rowtide-Database says where bare table names "
    "are, and Rowtide-Origin names the publisher. A request whose Rowtide-Protocol is not the one that "
    "every response has is refused."
)

_SECURITY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer", "description": "A Rowtide token, or an OIDC token."},
    "basic": {"type": "http", "scheme": "basic", "description": "An account's name, and a token."},
    "certificate": {"type": "mutualTLS", "description": "A certificate whose subject is an identity."},
}
_ERROR = {
    "type": "object",
    "required": ["error", "message"],
    "properties": {
        "error": {"type": "string", "description": "The class of rowtide.Error, such as NotFound."},
        "message": {"type": "string", "description": "The cause, and what to do."},
        "refusals": {
            "type": "array",
            "items": {"type": "object"},
            "description": "With PublishRefused: the place, row, column and reason of each.",
        },
        "outcome": {"type": "string", "description": "With PublishRefused: what became of the other rows."},
        "published": {"type": "integer", "description": "With PublishIncomplete: how many rows are kept."},
    },
}
_UNAVAILABLE = {"503": "The log or the OIDC issuer does not answer. Try again."}
_REFUSALS = {
    "401": "The credential is missing, unknown, expired or revoked.",
    "403": "The account has not been granted this.",
    "4XX": "The request is at fault, or is past a limit.",
}
_STYLE = (
    "body{font:16px/1.5 system-ui;max-width:60em;margin:2em auto;padding:0 1em}"
    "h2{font:bold 1.1em monospace;border-top:1px solid #8884;padding-top:1em}"
    "td{padding:.1em 1em .1em 0;vertical-align:top}td:first-child{font-family:monospace}"
)

router = APIRouter(include_in_schema=False)


class DocumentedApp(FastAPI):
    """Declares what the gate and the error handlers add to every route."""

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        components = document.setdefault("components", {})
        if "securitySchemes" not in components:
            components["securitySchemes"] = _SECURITY_SCHEMES
            schemas = components.get("schemas", {})
            components["schemas"] = {name: schemas[name] for name in schemas if "ValidationError" not in name}
            components["schemas"]["Error"] = _ERROR
            data.describe(document)
            for path, _, operation in _operations(document):
                operation["summary"] = _first_sentence(operation["description"])
                _declare_errors(operation, is_open=path in OPEN_PATHS)
        return document


def _first_sentence(text: str) -> str:
    return " ".join(text.split()).partition(". ")[0].removesuffix(".") + "."


def _declare_errors(operation: dict[str, Any], *, is_open: bool) -> None:
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    operation["security"] = [] if is_open else [{scheme: []} for scheme in _SECURITY_SCHEMES]
    operation["responses"].pop("422", None)
    for status, description in (_UNAVAILABLE if is_open else _REFUSALS | _UNAVAILABLE).items():
        operation["responses"].setdefault(status, {"description": description, "content": content})


def _operations(document: Mapping[str, Any]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    for path, methods in document["paths"].items():
        yield from ((path, method, operation) for method, operation in methods.items())


@router.get("/docs")
async def page(request: Request) -> HTMLResponse:
    document = request.app.openapi()
    parts = [
        f'<!doctype html><html lang="en"><title>Rowtide HTTP API</title><style>{_STYLE}</style>',
        f'<h1>Rowtide HTTP API</h1><p>{escape(DESCRIPTION)}<p><a href="openapi.json">OpenAPI document</a>',
    ]
    for path, method, operation in _operations(document):
        parts.append(f"<h2>{method.upper()} {escape(path)}</h2><p>{escape(operation['description'])}")
        parts.append(_table(_details(operation)))
    for name, schema in document["components"]["schemas"].items():
        fields = schema.get("properties", {}).items()
        parts.append(f"<h2>{escape(name)}</h2>")
        parts.append(_table((name, _type(field), field.get("description", "")) for name, field in fields))
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return HTMLResponse("\n".join(parts), headers={"Content-Security-Policy": policy})


def _details(operation: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for each in operation.get("parameters", ()):
        yield each["name"], f"{each['in']}: {_type(each.get('schema', {}))}", each.get("description", "")
    for media_type, content in operation.get("requestBody", {}).get("content", {}).items():
        yield "body", media_type, _type(content.get("schema", {}))
    for status, response in operation["responses"].items():
        yield status, ", ".join(response.get("content", ())), response["description"]


def _type(schema: Mapping[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    choices = [*map(_type, schema.get("anyOf", ())), *map(str, schema.get("enum", ()))]
    return " or ".join(choices) or str(schema.get("type", "any"))


def _table(rows: Iterator[tuple[str, str, str]]) -> str:
    cells = ("<tr>" + "".join(f"<td>{escape(cell)}" for cell in row) for row in rows)
    return f"<table>{''.join(cells)}</table>"
