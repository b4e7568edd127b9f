"""Keeping a user or token that is limited to some scenes away from the others.

`enforce_limits` runs before every route of the API. A route with `{scene}` or `{event}` in its path
needs nothing more. Any other is refused to such a caller unless it is marked `@limits_itself`, so
a new route cannot show another scene by oversight.
"""

from collections.abc import Callable
from typing import TypeVar

from fastapi import HTTPException, Request
from starlette.concurrency import run_in_threadpool

from fusion_server.console.access.users import Caller
from fusion_server.console.context import Anyone, Console
from fusion_server.store.records import NO_SUCH_EVENT, NotFoundError

Route = TypeVar("Route", bound=Callable[..., object])

_self_limiting: set[object] = set()


def limits_itself(route: Route) -> Route:
    """Marks a route that keeps to `Caller.scenes` by itself, or that tells of no scene."""
    _self_limiting.add(route)
    return route


def require_scene(caller: Caller, scene: str) -> None:
    """Another scene is answered like one that does not exist, so that its name stays unknown."""
    if not caller.sees(scene):
        raise NotFoundError("This server has no such scene.")


async def enforce_limits(request: Request, caller: Anyone, console: Console) -> None:
    if caller.scenes is None:
        return
    named = request.path_params
    if "scene" in named:
        require_scene(caller, named["scene"])
    if "event" in named:
        event = await run_in_threadpool(console.events.event, named["event"])
        if not caller.sees(event.scene):
            raise NotFoundError(NO_SUCH_EVENT)
    if not ({"scene", "event"} & named.keys() or request.scope["endpoint"] in _self_limiting):
        raise HTTPException(403, "This needs a login or token that is not limited to some scenes.")
    for scene in filter(None, request.query_params.getlist("scene")):
        require_scene(caller, scene)
