"""Bounds on what a request may carry. A body is read only after its sender has been let in."""

from typing import Annotated

from fastapi import HTTPException, Path, Request
from starlette.requests import ClientDisconnect

MAX_POSITION = 2**53 - 1
"""The largest integer that every JSON reader keeps exactly."""
Position = Annotated[int, Path(ge=1, le=MAX_POSITION)]


async def refuse_nul(request: Request) -> None:
    """PostgreSQL cannot compare text that holds one."""
    if "\0" in request.scope["path"] or b"%00" in request.scope["query_string"]:
        raise HTTPException(422, "a parameter holds a NUL character")


async def read_body(request: Request) -> bytes:
    """Bytes are counted as they come, since a chunked body declares no length."""
    most: int = request.app.state.settings.max_body_bytes
    too_large = HTTPException(413, f"a request's body is at most {most:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > most:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    return bytes(body)
