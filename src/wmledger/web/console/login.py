"""Signing in with a token, and out."""

import re

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from wmledger.web.access import STAFF, identify
from wmledger.web.console.pages import render
from wmledger.web.console.visits import COOKIE, Form, LoginForm, Staff, address, asked

router = APIRouter()


@router.get("/")
def home(visit: Staff) -> Response:
    path = {"analyst": "/detect", "auditor": "/log"}.get(visit.caller.role, "/keys")
    return RedirectResponse(address(path, **asked(visit.request)), 303)


@router.get("/login")
def login_page(request: Request) -> Response:
    return render(request, "login", wanted="/", complaint=None)


@router.post("/login")
def sign_in(request: Request, form: LoginForm) -> Response:
    token, wanted = form.get("token", "").strip(), form.get("wanted", "")
    if not re.fullmatch(r"/[a-z][a-z0-9/]*(\?[!-~]*)?", wanted):
        wanted = "/"
    try:
        identify(request, token).require(STAFF)
    except HTTPException as error:
        complaint = (
            "That token is unknown or revoked." if error.status_code == 401 else "A public token has no console."
        )
        return render(request, "login", error.status_code, wanted=wanted, complaint=complaint)
    response = RedirectResponse(wanted, 303)
    response.set_cookie(COOKIE, token, httponly=True, samesite="strict", secure=request.app.state.settings.https)
    return response


@router.post("/logout")
def sign_out(request: Request, form: Form) -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE, httponly=True, samesite="strict", secure=request.app.state.settings.https)
    return response
