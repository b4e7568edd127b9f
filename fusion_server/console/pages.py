"""The HTML that the server writes: the page that scripts fill, the API reference and the login."""

import re
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Form, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse
from jinja2 import Environment, PackageLoader
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException

from common.errors import ViewfuseError
from fusion_server.console.access.middleware import LOGINS_UNREADABLE, RELOAD_SCRIPT
from fusion_server.console.context import Anyone, Console, ConsoleContext
from fusion_server.console.schemas import API

STATIC = Path(__file__).parent / "static"

router = APIRouter(include_in_schema=False)

_SECTIONS = (
    "",
    "scenes",
    "events",
    "gaps",
    "wall",
    "arming",
    "history",
    "report",
    "models",
    "settings",
)
TEMPLATES = Environment(
    loader=PackageLoader("fusion_server.console"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)
# Listed in the page, so that a phone fetches them all at once, not import by import.
_MODULES = sorted(
    path.relative_to(STATIC).as_posix()
    for path in STATIC.rglob("*.js")
    if path.name not in ("theme.js", "ticker.js")
)


def render(request: Request, template: str, status: int = 200, **values: object) -> HTMLResponse:
    html = TEMPLATES.get_template(template).render(root=request.state.root, **values)
    return HTMLResponse(html, status)


@router.get(f"{API}/openapi.json")
def description(request: Request) -> JSONResponse:
    return JSONResponse({**request.app.openapi(), "servers": [{"url": request.state.root or "/"}]})


@router.get("/reference")
def reference(request: Request) -> HTMLResponse:
    api = request.app.openapi()
    groups: defaultdict[str, list[tuple[str, str, Any]]] = defaultdict(list)
    for path, operations in api["paths"].items():
        for method, operation in operations.items():
            groups[operation["tags"][0]].append((method, path, operation))
    return render(request, "reference.html", api=api, groups=groups)


@router.get("/{place:path}")
async def frame(place: str, caller: Anyone, request: Request) -> HTMLResponse:
    section = place.partition("/")[0]
    if section == "api":
        raise HTTPException(404, f"The API has no such address. See {API}/openapi.json.")
    status = 200 if section in _SECTIONS else 404
    return render(
        request,
        "console.html",
        status,
        who=asdict(caller),
        modules=_MODULES,
        reload_script=RELOAD_SCRIPT,
    )


# These routes alone need no login.
login_router = APIRouter(prefix="/login", include_in_schema=False)

Typed = Annotated[str, Form()]


@login_router.get("")
async def login_page(console: Console, request: Request, next: str = "/") -> HTMLResponse:
    if console.logins.fault:
        return _unreadable(request, next)
    return render(request, "login.html", next=next)


@login_router.post("")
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


@login_router.get("/{code}")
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
