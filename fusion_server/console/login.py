"""Logging in, by password or by a one-time link. These routes alone need no login."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from common.errors import ViewfuseError
from fusion_server.console.access.middleware import LOGINS_UNREADABLE
from fusion_server.console.context import Console, ConsoleContext
from fusion_server.console.pages import render

router = APIRouter(prefix="/login", include_in_schema=False)

Typed = Annotated[str, Form()]


@router.get("")
async def login_page(console: Console, request: Request, next: str = "/") -> HTMLResponse:
    if console.logins.fault:
        return _unreadable(request, next)
    return render(request, "login.html", next=next)


@router.post("")
async def log_in(
    console: Console, request: Request, name: Typed = "", password: Typed = "", next: Typed = "/"
) -> Response:
    def retry_page(status: int, problem: str) -> HTMLResponse:
        return render(request, "login.html", status, problem=problem, name=name, next=next)

    try:
        admitted = await console.throttle.admits(request, name, password)
    except HTTPException as refusal:
        page = retry_page(refusal.status_code, refusal.detail)
        page.headers.update(refusal.headers or {})
        return page
    except ViewfuseError:
        return _unreadable(request, next)

    def answer() -> Response:
        if admitted:
            return _enter(console, request, console.logins.start_session(name), "password", next)
        # A name that is nobody's is not recorded: it may be a password in the wrong field.
        if (user := console.logins.user(name)) and console.throttle.should_audit(user.name):
            console.audit(user.name, "failed to log in", detail=_from(request))
        return retry_page(401, "The name or the password is wrong.")

    return await run_in_threadpool(answer)


@router.get("/{code}")
def log_in_by_link(code: str, console: Console, request: Request, next: str = "/") -> Response:
    if request.method == "HEAD":  # Mail scanners check links this way, and must not use one up.
        return Response()
    if console.logins.fault:
        return _unreadable(request, next)
    if session := console.logins.redeem_link(code):
        return _enter(console, request, session, "link", next)
    if console.logins.caller_of_session(console.cookies.session(request)):
        return _redirect_to(request, next)
    problem = "This link was used already, or is too old. Get a new one, or log in here."
    return render(request, "login.html", 401, problem=problem, next=next)


def _unreadable(request: Request, wanted: str) -> HTMLResponse:
    return render(request, "login.html", 503, problem=LOGINS_UNREADABLE, next=wanted)


def _enter(
    console: ConsoleContext, request: Request, session: str, means: str, wanted: str
) -> Response:
    response = _redirect_to(request, wanted)
    if caller := console.logins.caller_of_session(session):
        if earlier := console.cookies.session(request):
            console.logins.end_session(earlier)
        console.cookies.log_in(request, response, caller.name, session)
        console.audit(caller.name, "logged in", detail=f"by {means}, {_from(request)}")
    return response


def _redirect_to(request: Request, wanted: str) -> RedirectResponse:
    """Only to a page of this console: browsers read `//host` and `/\\host` as other sites."""
    own = re.fullmatch(r"/(?!/)[\w\-./?&=%+~:,]{0,2000}", wanted, re.ASCII)
    return RedirectResponse(request.state.root + (wanted if own else "/"), 303)


def _from(request: Request) -> str:
    return f"from {request.client.host[:50] if request.client else 'an unknown address'}"
