"""The HTML that the server writes: the page that scripts fill, and the API reference."""

from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader

from fusion_server.console.access.middleware import RELOAD_SCRIPT
from fusion_server.console.context import Anyone
from fusion_server.console.schemas import API

STATIC = Path(__file__).parent / "static"

router = APIRouter(include_in_schema=False)

_SECTIONS = ("", "scenes", "events", "gaps", "models", "settings")
_TEMPLATES = Environment(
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
    html = _TEMPLATES.get_template(template).render(root=request.state.root, **values)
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
