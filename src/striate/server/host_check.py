"""The check of the `Host` header, against DNS rebinding.

A web page can point its own domain at 127.0.0.1, and so read a loopback server's responses as its own origin. Its
requests still carry that domain in `Host`.
"""

import ipaddress
import re
from collections.abc import Iterable
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from striate.errors import InvalidParameterError, format_parameter

_HOST_PATTERN = re.compile(r"(?:\[(?P<ipv6_address>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d*)?")


def parse_host_name(host: str) -> str | None:
    """Return the lowercase name or address in a `Host` value, without its port, or None if it is malformed."""
    match = _HOST_PATTERN.fullmatch(host.lower())
    return (match["ipv6_address"] or match["name"].removesuffix(".")) if match else None


def is_loopback_host(name: str) -> bool:
    """Return whether `name` is a loopback address, or a name reserved for one. No name is resolved."""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost" or name.endswith(".localhost")


class HostCheckMiddleware:
    """Refuses, with 400, a request whose `Host` is neither a loopback host nor in `allowed_hosts`. Ports are ignored.

    Raises:
        InvalidParameterError: An entry of `allowed_hosts` is not a host name or address.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Iterable[str]) -> None:
        self._app = app
        self._allowed_names = {_parse_allowed_host(host) for host in allowed_hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Only HTTP/1.0 may omit the header, and no browser does.
        host = Headers(scope=scope).get("host") if scope["type"] == "http" else None
        if host is None or self._is_allowed(host):
            await self._app(scope, receive, send)
            return
        detail = (
            f"Host must be a loopback name or address, got {host!r}; behind a reverse proxy, start the server with "
            f"{format_parameter('allow_host')} and the public name"
        )
        await JSONResponse({"detail": detail}, HTTPStatus.BAD_REQUEST)(scope, receive, send)

    def _is_allowed(self, host: str) -> bool:
        name = parse_host_name(host)
        return name is not None and (is_loopback_host(name) or name in self._allowed_names)


def _parse_allowed_host(host: str) -> str:
    name = parse_host_name(host)
    if name is None:
        raise InvalidParameterError(
            f"{format_parameter('allow_host')} must be a host name such as models.example.com, got {host!r}."
        )
    return name
