"""Timeouts for connections that never complete a request, or never read a response."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

HEADER_TIMEOUT_SECONDS = 10.0
WRITE_TIMEOUT_SECONDS = 120.0


class TimeoutProtocol(H11Protocol):
    """HTTP/1.1 with a deadline for each request's headers, counted from the connection or the previous response.

    Uvicorn's keep-alive timeout starts only after a response, and any received byte cancels it.
    """

    _header_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_header_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        _cancel_timer(self._header_timer)
        _cancel_timer(self._write_timer)

    def on_response_complete(self) -> None:
        self._restart_header_timer()
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._restart_write_timer()

    def resume_writing(self) -> None:
        super().resume_writing()
        if not self.transport.is_closing():
            _cancel_timer(self._write_timer)

    def _restart_header_timer(self) -> None:
        _cancel_timer(self._header_timer)
        self._header_timer = self.loop.call_later(HEADER_TIMEOUT_SECONDS, self._close_if_idle)

    def _restart_write_timer(self) -> None:
        _cancel_timer(self._write_timer)
        self._write_timer = self.loop.call_later(WRITE_TIMEOUT_SECONDS, self.transport.abort)

    def _close_if_idle(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.close()
            # `close` waits for the client to read any buffered output.
            self._restart_write_timer()


def _cancel_timer(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()
