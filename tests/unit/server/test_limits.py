import asyncio

import httpx
import pytest
from fastapi import FastAPI, Request

from striate.server.limits import RequestLimitMiddleware
from tests.support.server import run_coroutine


def create_client(finish_event, **limits):
    app = FastAPI()
    app.add_middleware(RequestLimitMiddleware, paths=["/"], **limits)

    @app.post("/")
    async def read_body(request: Request):
        await request.body()
        await finish_event.wait()

    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1")


async def post_content(content, **limits):
    async with create_client(asyncio.Event(), **limits) as client:
        return await client.post("/", content=content)


async def generate_chunks(delay_seconds=0):
    for _ in range(3):
        yield b"x" * 60
        await asyncio.sleep(delay_seconds)


@pytest.mark.parametrize("create_content", [lambda: b"x" * 101, generate_chunks], ids=["declared", "chunked"])
def test_body_past_the_limit_gets_413(create_content):
    assert run_coroutine(post_content(create_content(), max_body_bytes=100)).status_code == 413


def test_stalled_body_gets_408():
    assert run_coroutine(post_content(generate_chunks(1000), upload_timeout_seconds=0.01)).status_code == 408


def test_request_past_the_queue_limit_gets_429_until_the_queue_drains():
    async def overfill_queue():
        finish_event = asyncio.Event()
        async with create_client(finish_event, max_pending_requests=2) as client:
            requests = [asyncio.create_task(client.post("/")) for _ in range(3)]
            await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
            finish_event.set()
            responses = [*await asyncio.gather(*requests), await client.post("/")]
        return [response.status_code for response in responses]

    assert run_coroutine(overfill_queue()) == [200, 200, 429, 200]
