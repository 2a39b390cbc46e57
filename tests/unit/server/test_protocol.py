import asyncio

import pytest
from starlette.responses import Response

from striate.server import protocol
from tests.support.server import open_connection, read_until_closed, serve_in_thread

HEADER_TIMEOUT_SECONDS = 0.3
PARTIAL_HEADERS = b"GET /slow HTTP/1.1\r\nHost: localhost\r\n"


async def respond(scope, receive, send):
    if scope["path"] == "/slow":
        await asyncio.sleep(2 * HEADER_TIMEOUT_SECONDS)
    await Response("done")(scope, receive, send)


@pytest.fixture
def port(monkeypatch):
    with serve_in_thread(respond) as port:
        monkeypatch.setattr(protocol, "HEADER_TIMEOUT_SECONDS", HEADER_TIMEOUT_SECONDS)
        yield port


@pytest.mark.parametrize("content", [b"", PARTIAL_HEADERS], ids=["idle", "partial"])
def test_connection_without_complete_headers_is_closed(port, content):
    with open_connection(port, content) as connection:
        assert read_until_closed(connection) == b""


def test_partial_headers_of_a_second_request_time_out(port):
    with open_connection(port, b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n") as connection:
        first_byte = connection.recv(1)
        # Uvicorn's own keep-alive timeout is cancelled by this.
        connection.sendall(PARTIAL_HEADERS)
        assert (first_byte + read_until_closed(connection)).count(b"HTTP/1.1 200") == 1


def test_slow_response_is_not_interrupted(port):
    with open_connection(port, PARTIAL_HEADERS + b"\r\n") as connection:
        assert read_until_closed(connection).endswith(b"done")
