"""Failures as HTTP answers. None repeats submitted content, or names the server's files or database."""

import logging
import re
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from msgspec import Struct
from starlette.exceptions import HTTPException

from wmledger.model import errors
from wmledger.model.content import BadRow

_CALLER_FAULTS = {errors.InputError: 422, errors.NotFoundError: 404, errors.RefusedError: 409}
_SERVER_FAULTS: dict[type, str] = {
    errors.StorageError: "the ledger's database is not available; try again",
    errors.MasterKeyError: "this replica does not hold the ledger's master key",
    errors.IntegrityError: "the ledger failed an integrity check; its operator should run `wmledger verify`",
}
_QUOTED_TIME = re.compile(r"^(\w+) (['\"]).*\2: ")


class Problem(Struct, frozen=True, omit_defaults=True):
    status: int
    error: str
    message: str
    rows: list[BadRow] = []


def _problem(status: int, message: str, rows: list[BadRow] | None = None) -> Problem:
    return Problem(status, HTTPStatus(status).phrase, message, rows or [])


def explain(error: Exception) -> Problem:
    if isinstance(error, HTTPException):
        return _problem(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        return _problem(422, "; ".join(f"{each['loc'][1]}: {each['msg']}" for each in error.errors()[:5]))
    if isinstance(error, errors.BadRowsError):
        return _problem(422, f"nothing was recorded, because {error.count:,} of the items cannot be used", error.rows)
    for kind, status in _CALLER_FAULTS.items():
        if isinstance(error, kind):
            return _problem(status, _QUOTED_TIME.sub(r"\1: ", str(error)))
    logging.getLogger("uvicorn.error").error("%s: %s", type(error).__name__, error)
    return _problem(503, _SERVER_FAULTS.get(type(error), "this replica cannot do that; its log says why"))
