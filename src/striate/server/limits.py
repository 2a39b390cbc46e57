"""Limits on the size, duration and number of requests, applied before a body is parsed."""

import asyncio
from collections.abc import Collection
from http import HTTPStatus

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_UPLOAD_BYTES = 40 * 2**20
MAX_PENDING_REQUESTS = 64
UPLOAD_TIMEOUT_SECONDS = 120


class RequestLimitMiddleware:
    """Refuses a request to one of `paths` that is too large (413), too slow (408) or one too many (429).

    Args:
        paths: The routes that queue work for the model.
        max_body_bytes: Applies to the declared length, and to the bytes received.
        max_pending_requests: Counts those that are uploading, queued or running.
        upload_timeout_seconds: The time within which the whole body must arrive.
    """

    def __init__(
        self,
        app: ASGIApp,
        paths: Collection[str],
        max_body_bytes: int = MAX_UPLOAD_BYTES,
        max_pending_requests: int = MAX_PENDING_REQUESTS,
        upload_timeout_seconds: float = UPLOAD_TIMEOUT_SECONDS,
    ) -> None:
        self._app = app
        self._paths = paths
        self._max_body_bytes = max_body_bytes
        self._max_pending_requests = max_pending_requests
        self._upload_timeout_seconds = upload_timeout_seconds
        self._too_large_message = f"the upload is past the limit of {max_body_bytes >> 20} MB"
        self._pending_count = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] not in self._paths:
            await self._app(scope, receive, send)
            return
        refusal = self._get_refusal(Headers(scope=scope))
        if refusal:
            await refusal(scope, receive, send)
            return
        self._pending_count += 1
        try:
            await self._app(scope, self._limit_body(receive), send)
        finally:
            self._pending_count -= 1

    def _get_refusal(self, headers: Headers) -> JSONResponse | None:
        if int(headers.get("content-length", 0)) > self._max_body_bytes:
            return JSONResponse({"detail": self._too_large_message}, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if self._pending_count >= self._max_pending_requests:
            content = {"detail": "the queue is full; try again"}
            return JSONResponse(content, HTTPStatus.TOO_MANY_REQUESTS, {"Retry-After": "1"})
        return None

    def _limit_body(self, receive: Receive) -> Receive:
        deadline = asyncio.get_running_loop().time() + self._upload_timeout_seconds
        received_bytes = 0

        async def receive_within_limits() -> Message:
            nonlocal received_bytes
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                detail = f"the upload took more than {self._upload_timeout_seconds:g} seconds"
                raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, detail, {"Connection": "close"}) from None
            # A chunked upload declares no length.
            received_bytes += len(message.get("body", b""))
            if received_bytes > self._max_body_bytes:
                raise HTTPException(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, self._too_large_message)
            return message

        return receive_within_limits
