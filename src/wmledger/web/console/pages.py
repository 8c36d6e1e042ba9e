"""Renders templates. Every value is escaped; no template or filter marks a user's text as safe."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from wmledger.model.times import spell
from wmledger.web.access import ANALYSTS, READERS, STAFF
from wmledger.web.console import wording
from wmledger.web.console.visits import address, asked, form_key
from wmledger.web.problems import Problem

T = TypeVar("T")
ROWS = 50
MENU = {
    "Operate": [("/keys", "Keys", STAFF), ("/coverage", "Coverage", STAFF)],
    "Analyse": [("/detect", "Check a text", ANALYSTS), ("/reviews", "Review queue", READERS)],
    "Audit": [
        ("/verdicts", "Verdicts", READERS),
        ("/changes", "Changes", READERS),
        ("/log", "Log", READERS),
        ("/report", "Report", READERS),
    ],
}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("wmledger.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    time=spell,
    number="{:,}".format,
    share="{:.0%}".format,
    p_value=wording.p_value,
    words=wording.words,
    gist=wording.gist,
    pieces=wording.pieces,
    fields=wording.fields,
)
_templates.globals.update(address=address, meanings=wording.MEANINGS)


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    caller, dates = getattr(request.state, "caller", None), asked(request)
    menu = {
        group: allowed
        for group, entries in MENU.items()
        if (allowed := [(path, title) for path, title, roles in entries if caller and caller.role in roles])
    }
    shared = {
        "caller": caller,
        "point": getattr(request.state, "point", None),
        "menu": menu,
        "path": "/" + request.scope["path"].lstrip("/\\"),
        "dates": dates,
        # A place in a listing belongs to the point that it was reached at, so it is not carried along.
        "filters": {name: value for name, value in request.query_params.items() if name in wording.FILTERS and value},
        "link": partial(address, **dates),
        "form_key": form_key(request),
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(shared | values), status)


def problem_page(request: Request, problem: Problem) -> Response:
    if problem.status == 401:
        query = request.scope["query_string"].decode(errors="replace")
        wanted = f"{request.scope['path']}?{query}".removesuffix("?") if request.method == "GET" else "/"
        return render(request, "login", 401, wanted=wanted, complaint=None)
    back = {} if request.method == "GET" else {"path": "/"}
    return render(request, "problem", problem.status, problem=problem, **back)


def first(rows: Iterable[T], count: int = ROWS) -> tuple[list[T], bool]:
    """A screenful, and whether there is more."""
    found = list(islice(rows, count + 1))
    return found[:count], len(found) > count
