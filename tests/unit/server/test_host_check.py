import httpx
import pytest
from starlette.responses import Response

from striate import InvalidParameterError
from striate.server.host_check import HostCheckMiddleware
from tests.support.server import run_coroutine


async def get_status(host, allowed_hosts=()):
    transport = httpx.ASGITransport(HostCheckMiddleware(Response(), allowed_hosts))
    async with httpx.AsyncClient(transport=transport) as client:
        return (await client.get("http://127.0.0.1/", headers={"host": host})).status_code


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:80", "a.localhost", "127.0.0.2:8000", "[::1]:8000"])
def test_loopback_host_is_accepted(host):
    assert run_coroutine(get_status(host)) == 200


@pytest.mark.parametrize(
    "host", ["a.test", "localhost.a.test", "127.0.0.1.a.test", "notlocalhost", "a.test@localhost", "192.0.2.1", "[", ""]
)
def test_other_host_is_refused(host):
    assert run_coroutine(get_status(host)) == 400


def test_allowed_host_is_accepted_on_any_port():
    assert run_coroutine(get_status("models.test:443", ["Models.test"])) == 200


def test_url_is_not_an_allowed_host():
    with pytest.raises(InvalidParameterError, match="allow_host"):
        HostCheckMiddleware(Response(), ["https://models.test/"])
