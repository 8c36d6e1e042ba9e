"""Bearer tokens and JSON in, JSON out. The OpenAPI document is made from the same types as the answers."""

from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from wmledger.model.events import EVENT_TYPES
from wmledger.web.access import ADMINS, ANALYSTS, READERS, RECORDERS, STAFF, Caller, Roles, identify
from wmledger.web.inputs import read_body
from wmledger.web.problems import Problem

_REFERENCE = "#/components/schemas/{name}"
_bearer = HTTPBearer(auto_error=False, description="From `wmledger token create NAME --role ROLE`.")


def allow(roles: Roles) -> Any:
    def caller(request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> Caller:
        found = identify(request, bearer.credentials if bearer else None)
        found.require(roles)
        if found.role == "public" and request.method == "POST":
            request.app.state.public_limit.spend(found.name)
        return found

    return Depends(caller)


Admin = Annotated[Caller, allow(ADMINS)]
Recorder = Annotated[Caller, allow(RECORDERS)]
Analyst = Annotated[Caller, allow(ANALYSTS)]
Asker = Annotated[Caller, allow((*ANALYSTS, "public"))]
Reader = Annotated[Caller, allow(READERS)]
Staff = Annotated[Caller, allow(STAFF)]
Anyone = Annotated[Caller, allow((*STAFF, "public"))]


def _without_values(error: msgspec.ValidationError) -> str:
    """msgspec quotes an unknown field or choice; its other messages hold only types and our own names."""
    message = str(error)
    if message.startswith("Object contains unknown field"):
        return "the body has an unknown field; /v1/openapi.json lists those it takes"
    if message.startswith(("Expected `", "Object missing required field")):
        return message
    return f"invalid value - at `${message.rpartition(' - at `$')[2]}" if " - at `$" in message else "invalid value"


def body(kind: type[msgspec.Struct]) -> Any:
    decoder = msgspec.json.Decoder(kind)

    async def parse(request: Request) -> msgspec.Struct:
        try:
            return decoder.decode(await read_body(request))
        except msgspec.ValidationError as error:
            raise HTTPException(422, _without_values(error)) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise HTTPException(400, "the body is not JSON in UTF-8") from None

    return Depends(parse)


def answer(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def described(*answers: Any, takes: type | None = None) -> dict[str, Any]:
    """A route's arguments, for one that gives one of `answers`. `gather_schemas` finishes the job."""
    (problem, taken, *given), schemas = msgspec.json.schema_components(
        [Problem, takes, *answers], ref_template=_REFERENCE
    )

    def content(schema: dict[str, Any]) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": schema}}}

    responses = {200: content(given[0] if len(given) == 1 else {"anyOf": given})} if given else {}
    refusals = {
        status: {"description": "The request was not carried out", **content(problem)} for status in ("4XX", 503)
    }
    extra = {"x-schemas": schemas} | ({"requestBody": {"required": True, **content(taken)}} if takes else {})
    return {"responses": {**responses, **refusals}, "openapi_extra": extra}


def gather_schemas(document: dict[str, Any]) -> dict[str, Any]:
    """Move each route's schemas to where they are referred to, and spell out what an `Event` can be."""
    kinds, schemas = msgspec.json.schema_components(EVENT_TYPES.values(), ref_template=_REFERENCE)
    for operations in document["paths"].values():
        for operation in operations.values():
            schemas |= operation.pop("x-schemas", {})
    document["components"]["schemas"] = schemas | {"Event": {"anyOf": list(kinds)}}
    return document
