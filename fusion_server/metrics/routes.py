"""The metrics port: `/metrics`, `/healthz` and `/status`."""

from collections.abc import Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, generate_latest
from pydantic import TypeAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from common.errors import ViewfuseError
from common.runtime.worker import worker_faults
from fusion_server.domain.status import ServerStatus


def metrics_app(registry: CollectorRegistry, status: Callable[[], ServerStatus]) -> Starlette:
    as_json = TypeAdapter(ServerStatus).dump_json

    def metrics(_request: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def health(_request: Request) -> Response:
        status()
        if hung := worker_faults(hung_only=True):
            raise ViewfuseError(hung)
        return PlainTextResponse("ok\n")

    def snapshot(_request: Request) -> Response:
        return Response(as_json(status()), media_type="application/json")

    def stuck(_request: Request, error: Exception) -> Response:
        return PlainTextResponse(f"{error}\n", 503)

    routes = [Route("/metrics", metrics), Route("/healthz", health), Route("/status", snapshot)]
    return Starlette(routes=routes, exception_handlers={ViewfuseError: stuck})
