"""Listening on a socket, and shutting down promptly."""

import asyncio
import socket
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

import uvicorn
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from striate.errors import InvalidParameterError, NetworkAccessError, format_parameter
from striate.logging import log_info
from striate.model import Model
from striate.server.app import create_app
from striate.server.host_check import HostCheckMiddleware, is_loopback_host
from striate.server.protocol import TimeoutProtocol

MAX_PORT = 65535
SHUTDOWN_GRACE_SECONDS = 2.0
# The further time for which a client may read its last response.
SHUTDOWN_FLUSH_SECONDS = 0.5


class ShutdownMiddleware:
    """Answers 503 to the requests that are unfinished at a deadline. Uvicorn would log a traceback for each."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._deadline: float | None = None
        self._timeouts: set[asyncio.Timeout] = set()

    def set_deadline(self, delay_seconds: float) -> None:
        """Cancel every request that is still pending after `delay_seconds`."""
        self._deadline = asyncio.get_running_loop().time() + delay_seconds
        for timeout in self._timeouts:
            if not timeout.expired():
                timeout.reschedule(self._deadline)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_response_started = False

        async def send_and_record(message: Message) -> None:
            nonlocal has_response_started
            await send(message)
            has_response_started = True

        timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                self._timeouts.add(timeout)
                await self._app(scope, receive, send_and_record)
        except TimeoutError:
            if not timeout.expired():
                raise
            if not has_response_started:
                response = JSONResponse({"detail": "the server is shutting down"}, HTTPStatus.SERVICE_UNAVAILABLE)
                await response(scope, receive, send)
        finally:
            self._timeouts.discard(timeout)


class HttpServer(uvicorn.Server):
    """A server with connection timeouts, whose shutdown no client can delay past `SHUTDOWN_GRACE_SECONDS`."""

    def __init__(self, app: ASGIApp) -> None:
        self._shutdown_middleware = ShutdownMiddleware(app)
        config = uvicorn.Config(
            self._shutdown_middleware, http=TimeoutProtocol, ws="none", lifespan="off", log_level="warning"
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._shutdown_middleware.set_deadline(SHUTDOWN_GRACE_SECONDS)
        asyncio.get_running_loop().call_later(SHUTDOWN_GRACE_SECONDS + SHUTDOWN_FLUSH_SECONDS, self._abort_connections)
        await super().shutdown(sockets)
        # A second Ctrl-C skips the wait for pending requests.
        if self.server_state.tasks:
            self._shutdown_middleware.set_deadline(0)
            await asyncio.wait(self.server_state.tasks, timeout=SHUTDOWN_FLUSH_SECONDS)

    def _abort_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def run_server(model: Model[Any, Any], host: str, port: int, allowed_hosts: Sequence[str] = ()) -> None:
    """Serve `model` until SIGINT or SIGTERM, and then raise that signal again. Worker threads may still be running.

    Args:
        host: The name or address to bind.
        port: The TCP port, or 0 for any free one. The URL is logged.
        allowed_hosts: Values of the `Host` header to accept besides loopback ones. If this is empty and `host` is not
            a loopback address, the header is not checked.

    Raises:
        NetworkAccessError: The address cannot be bound.
    """
    app: ASGIApp = create_app(model)
    with _create_listener(host, port) as listener:
        bound_address, bound_port = listener.getsockname()[:2]
        url_host = f"[{host}]" if ":" in host else host or bound_address
        if allowed_hosts or is_loopback_host(bound_address):
            app = HostCheckMiddleware(app, [url_host, *allowed_hosts])
        log_info(f"Serving {model.path} at http://{url_host}:{bound_port}/ (Ctrl-C stops it)")
        HttpServer(app).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    if not 0 <= port <= MAX_PORT:
        raise InvalidParameterError(f"{format_parameter('port')} must be in [0, {MAX_PORT}], got {port}.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise NetworkAccessError(
            f"Cannot listen on {host}, port {port} ({error}). "
            f"Choose another {format_parameter('port')} or {format_parameter('host')}."
        ) from error
    # Connections inherit this. Without it, each small response waits 40 ms for an acknowledgment.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
