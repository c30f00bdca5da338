"""Makes the OpenAPI document say what the dashboard does, where FastAPI's defaults do not."""

from typing import Any

_ERROR = {
    "title": "Error",
    "type": "object",
    "required": ["detail"],
    "properties": {"detail": {"type": "string"}},
}
_TOKEN = {"type": "http", "scheme": "bearer", "description": "The dashboard_token setting, or else dashboard.token."}
_ERRORS = {
    "400": "A value is not valid, or the action cannot be done.",
    "401": "The token is missing or wrong.",
    "404": "Nothing has that id or name.",
    "503": "The store cannot be used.",
}


def correct(document: dict[str, Any]) -> None:
    """FastAPI declares its own 422, which is never sent, and cannot see the token's check in the middleware."""
    schemas = document["components"]["schemas"]
    schemas.pop("HTTPValidationError", None)
    schemas.pop("ValidationError", None)
    schemas["Error"] = _ERROR
    document["components"]["securitySchemes"] = {"token": _TOKEN}
    document["security"] = [{"token": []}]
    for path, operations in document["paths"].items():
        for operation in operations.values():
            if path.startswith("/api/"):
                _declare_errors(operation)


def _declare_errors(operation: dict[str, Any]) -> None:
    responses = operation["responses"]
    takes_input = responses.pop("422", None) is not None
    body = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for status, description in _ERRORS.items():
        if takes_input or status not in ("400", "404"):
            responses[status] = {"description": description, "content": body}
