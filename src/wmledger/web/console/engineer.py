"""The engineer's pages: which key was in service when, and whether production is really marking."""

from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from wmledger.model.errors import InputError
from wmledger.web.console.pages import render
from wmledger.web.console.timeline import lay_out
from wmledger.web.console.visits import Admin, Form, Staff, address

router = APIRouter()


@router.get("/keys")
def keys_page(visit: Staff) -> Response:
    keys = list(visit.ledger.keys(**visit.as_of))
    return render(visit.request, "keys", keys=keys, timeline=lay_out(keys, visit.point.valid_at))


@router.post("/keys/compromise")
def report_leak(visit: Admin, form: Form) -> Response:
    """Leads straight to the verdicts that the report alters."""
    if not form.get("leaked_at", "").strip():
        raise InputError("give the earliest time at which the key may have leaked")
    event = visit.ledger.compromise_key(form.get("key", ""), form.get("reason", ""), valid_at=form["leaked_at"])
    return RedirectResponse(address("/changes", since=f"@{event.position - 1}"), 303)


@router.get("/coverage")
def coverage_page(visit: Staff, by: Literal["day", "month"] = "month", valid_from: str = "") -> Response:
    rows = list(visit.ledger.coverage(by=by, valid_from=valid_from or None, **visit.as_of))
    return render(visit.request, "coverage", rows=rows, by=by, policy=visit.ledger.policy(**visit.as_of))
