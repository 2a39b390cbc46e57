"""Running the HTTP server on a free loopback port."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from striate.server.runner import HttpServer

TIMEOUT_SECONDS = 60
STALLED_UPLOAD = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n"
    b"Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
)


@contextmanager
def serve_in_thread(app):
    """Yield the port."""
    server = HttpServer(app)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with open_client(listener.getsockname()[1]) as client:
                client.get("/health")
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def open_client(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=TIMEOUT_SECONDS)


def open_connection(port, content=b""):
    connection = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
    connection.sendall(content)
    return connection


def read_until_closed(connection):
    with connection.makefile("rb") as file:
        return file.read()


def run_coroutine(coroutine):
    """The browser fixture keeps an event loop running on the main thread, so this uses another thread."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, asyncio.wait_for(coroutine, TIMEOUT_SECONDS)).result()
