"""`striate serve` as a process: binding, the Host check and signals."""

import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.cli import build_command
from tests.support.cli_in_process import invoke_cli
from tests.support.images import encode_image, make_image
from tests.support.server import STALLED_UPLOAD, TIMEOUT_SECONDS, open_client, open_connection, read_until_closed

# The command line, with a decoder that reports its start on stdout and never returns.
BLOCKED_SERVER_SCRIPT = """
import threading
from striate.cli.main import main
from striate.server.uploads import UploadProcessor

def block_forever(*arguments):
    print("decoding", flush=True)
    threading.Event().wait()

UploadProcessor._decode = block_forever
main()
"""


@pytest.fixture(scope="module")
def model_path(format2_directory):
    return format2_directory / "models/classify-ridge-int8"


@contextmanager
def start_server(command):
    with subprocess.Popen([*command, "--port", "0"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process, int(re.search(rb"http://127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
        finally:
            process.kill()


def test_loopback_server_checks_the_host_header(model_path):
    command = build_command("serve", model_path, "--allow-host", "proxy.test")
    with start_server(command) as (_, port), open_client(port) as client:
        hosts = ["localhost", "proxy.test", "other.test"]
        assert [client.get("/health", headers={"host": host}).status_code for host in hosts] == [200, 200, 400]


@pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals")
@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGINT, 130)]
)
def test_signal_stops_a_server_with_a_full_queue(model_path, signal_number, expected_status):
    command = [sys.executable, "-c", BLOCKED_SERVER_SCRIPT, "serve", model_path]
    with start_server(command) as (process, port), open_client(port) as client, ExitStack() as stack:
        request = client.build_request("POST", "/predict", files={"file": ("a.png", encode_image(make_image(0)))})
        headers = b"".join(b"%s: %s\r\n" % header for header in request.headers.raw)
        upload = b"POST /predict HTTP/1.1\r\n" + headers + b"\r\n" + request.read()
        connections = [stack.enter_context(open_connection(port, content)) for content in [upload, STALLED_UPLOAD] * 32]
        assert select.select([process.stdout], [], [], TIMEOUT_SECONDS)[0], "decoding did not start"
        assert client.send(request).status_code == 429

        process.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) == expected_status
        assert process.stderr.read() == b""
        assert all(read_until_closed(connection).startswith(b"HTTP/1.1 503") for connection in connections)


def test_port_in_use_is_reported(model_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = invoke_cli("serve", model_path, "--port", listener.getsockname()[1], expected_status=2)
    assert "Choose another --port" in result.stderr


def test_port_out_of_range_is_reported(model_path):
    assert "--port must be in" in invoke_cli("serve", model_path, "--port", 70000, expected_status=2).stderr
