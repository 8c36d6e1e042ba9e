"""Who is looking at a page, and at which point in time; and whether a form is really theirs.

The cookie holds the token itself, so any replica can serve any request. A form is accepted only from
our own origin, and with a value that cannot be worked out without that cookie.
"""

import hmac
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from fastapi import Depends, HTTPException, Request

from wmledger.ledger import Ledger
from wmledger.model.times import Point
from wmledger.web.access import ADMINS, ANALYSTS, READERS, STAFF, Caller, Roles, identify
from wmledger.web.inputs import read_body

COOKIE = "wmledger_token"


def form_key(request: Request) -> str:
    return hmac.new(request.cookies.get(COOKIE, "").encode(), b"wmledger console form", "sha256").hexdigest()


def asked(request: Request) -> dict[str, str]:
    """The two dates as they were typed. One that is blank means now, and is left out."""
    return {name: value for name in ("valid_at", "known_at") if (value := request.query_params.get(name, "").strip())}


def address(path: str, **parameters: object) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value not in (None, "")}, safe="@:/")
    return f"{path}?{query}" if query else path


@dataclass(frozen=True)
class Visit:
    request: Request
    caller: Caller
    point: Point

    @property
    def ledger(self) -> Ledger:
        return self.caller.ledger

    @property
    def as_of(self) -> dict[str, Any]:
        """Every query of one page is made at this one point."""
        return {"valid_at": self.point.valid_at, "known_at": self.point.known_position}


def _admit(roles: Roles) -> Any:
    def visit(request: Request) -> Visit:
        caller = identify(request, request.cookies.get(COOKIE))
        caller.require(STAFF)
        request.state.caller = caller
        caller.require(roles)
        request.state.point = point = caller.ledger.point(**asked(request))
        return Visit(request, caller, point)

    return Depends(visit)


Admin = Annotated[Visit, _admit(ADMINS)]
Analyst = Annotated[Visit, _admit(ANALYSTS)]
Reader = Annotated[Visit, _admit(READERS)]
Staff = Annotated[Visit, _admit(STAFF)]


def _is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    try:
        return "origin" in request.headers and urlsplit(request.headers["origin"]).netloc != request.headers.get("host")
    except ValueError:
        return True


async def _own_fields(request: Request) -> dict[str, str]:
    if _is_cross_site(request):
        raise HTTPException(403, "this form was sent from another site")
    try:
        fields = parse_qsl((await read_body(request)).decode(), errors="strict", max_num_fields=20)
    except ValueError:
        raise HTTPException(400, "the form cannot be read") from None
    # Browsers send every line break as CR LF, which would change a pasted text's tokens and offsets.
    return {name: value.replace("\r\n", "\n") for name, value in fields}


LoginForm = Annotated[dict[str, str], Depends(_own_fields)]


async def _keyed_fields(request: Request, fields: LoginForm) -> dict[str, str]:
    if not hmac.compare_digest(fields.get("form_key", "").encode(), form_key(request).encode()):
        raise HTTPException(403, "this form is not from your session; load its page again")
    return fields


Form = Annotated[dict[str, str], Depends(_keyed_fields)]
