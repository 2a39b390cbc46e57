"""The routes and the page, on a server in this process."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

import striate
from striate.server.app import create_app
from striate.transforms import preprocessing
from tests.support.images import CLASS_COLORS, encode_image, make_image
from tests.support.server import TIMEOUT_SECONDS, open_client, serve_in_thread

PNG_CONTENT = encode_image(make_image(5, color=CLASS_COLORS["green"]))


@pytest.fixture(scope="module")
def client(classifier):
    with serve_in_thread(create_app(classifier)) as port, open_client(port) as client:
        yield client


@pytest.fixture(scope="module")
def generator_client(format2_directory):
    model = striate.load(format2_directory / "models/generate-conditional")
    with serve_in_thread(create_app(model)) as port, open_client(port) as client:
        yield client


@pytest.fixture
def page(browser, client):
    """Fails the test on a script error, or on a request to anything but a loopback server."""
    page = browser.new_page()
    errors = []
    urls = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url.removeprefix("blob:")))
    page.goto(str(client.base_url))
    yield page
    page.close()
    assert not errors
    assert all(url.startswith(("http://127.0.0.1:", "data:")) for url in urls)


def post_image(client, content, route="/predict"):
    return client.post(route, files={"file": ("a.png", content)})


def test_concurrent_clients_get_their_own_predictions(client, classifier):
    contents = [encode_image(make_image(seed)) for seed in range(32)]
    with ThreadPoolExecutor(8) as executor:
        predictions = list(executor.map(lambda content: post_image(client, content).json(), contents))
    assert predictions == [classifier.predict(content).to_json() | {"path": "a.png"} for content in contents]


def test_health_gives_the_task_and_classes(client):
    assert client.get("/health").json() == {"status": "ok", "task": "classify", "classes": ["blue", "green", "red"]}


def test_routes_follow_the_tasks_capabilities(client, generator_client):
    assert set(client.get("/openapi.json").json()["paths"]) == {"/health", "/predict", "/picture"}
    assert set(generator_client.get("/openapi.json").json()["paths"]) == {"/health", "/generate"}


@pytest.mark.parametrize(
    ("request_options", "status", "reason"),
    [
        ({"files": {"file": ("a.jpg", b"nonsense")}}, 422, "not an image"),
        ({"files": {"file": ("a.png", PNG_CONTENT[:200])}}, 422, "truncated"),
        ({"files": {"file": ("a.ppm", b"P5 12000 12000 255 ")}}, 413, "110 megapixels"),
        ({"files": {"image": ("a.png", PNG_CONTENT)}}, 422, "'file'"),
        ({"files": [("file", ("a.png", PNG_CONTENT))] * 2}, 400, "Too many files"),
        ({"files": {"file": ("a.png", PNG_CONTENT)}, "data": {"note": "x" * 10**5}}, 400, "maximum size"),
        ({"content": b"broken", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
    ],
)
def test_bad_upload_gets_a_client_error_with_the_reason(client, request_options, status, reason):
    response = client.post("/predict", **request_options)
    assert response.status_code == status
    assert reason in response.json()["detail"]


def test_path_in_a_request_is_not_read(client, color_dataset):
    path = str(color_dataset / "test/red/1-0.jpg")
    responses = [
        client.post("/predict", files={"file": (path, b"")}),
        client.post("/predict", data={"file": path}),
        client.post("/predict", json={"path": path}),
    ]
    assert [response.status_code for response in responses] == [422] * 3
    assert "empty" in responses[0].text


def test_large_uploads_are_decoded_one_at_a_time_while_small_ones_pass(client, monkeypatch):
    large_content = b"P6 10000 10000 255 "
    decode_image = preprocessing.decode_image
    large_decode_starts = threading.Semaphore(0)
    finish_event = threading.Event()

    def decode_blocking_on_large_images(content, *arguments):
        if content == large_content:
            large_decode_starts.release()
            finish_event.wait(TIMEOUT_SECONDS)
        return decode_image(PNG_CONTENT, *arguments)

    monkeypatch.setattr(preprocessing, "decode_image", decode_blocking_on_large_images)
    with ThreadPoolExecutor(3) as executor:
        large_responses = executor.map(lambda content: post_image(client, content), [large_content] * 3)
        large_decode_starts.acquire(timeout=TIMEOUT_SECONDS)
        small_statuses = [post_image(client, PNG_CONTENT).status_code for _ in range(10)]
        has_second_decode_started = large_decode_starts.acquire(blocking=False)
        finish_event.set()
    assert not has_second_decode_started
    assert small_statuses == [200] * 10
    assert [response.status_code for response in large_responses] == [200] * 3


@pytest.mark.parametrize("model_name", ["classify-ridge-int8", "detect-dense", "instances", "segment", "caption-grid"])
def test_model_serves_its_prediction_and_a_preview(format2_directory, model_name):
    model = striate.load(format2_directory / "models" / model_name)
    with serve_in_thread(create_app(model)) as port, open_client(port) as client:
        prediction = post_image(client, PNG_CONTENT).json()
        preview = post_image(client, PNG_CONTENT, "/picture").content
    assert prediction == model.predict(PNG_CONTENT).to_json() | {"path": "a.png"}
    assert Image.open(io.BytesIO(preview)).format == "JPEG"


def test_generate_gives_one_image_or_a_grid(generator_client):
    image, grid = (Image.open(io.BytesIO(generator_client.get(f"/generate?count={count}").content)) for count in (1, 4))
    assert image.format == "PNG"
    assert grid.width >= 2 * image.width


@pytest.mark.parametrize("query", ["count=0", "count=257", "seed=-1", "label=absent"])
def test_generate_refuses_a_bad_query(generator_client, query):
    assert generator_client.get(f"/generate?{query}").status_code == 422


def test_page_shows_the_prediction_and_its_heatmap(page):
    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": PNG_CONTENT})
    page.wait_for_selector("#preview", state="visible")
    assert page.inner_text("#prediction") == "green"
    assert page.locator("progress").count() == 3


def test_page_shows_why_an_upload_failed(page):
    page.set_input_files("#file", {"name": "b.png", "mimeType": "image/png", "buffer": b"nonsense"})
    page.wait_for_selector("text=not an image")


def test_generators_page_shows_samples_instead_of_the_upload_form(page, generator_client):
    page.goto(str(generator_client.base_url))
    page.wait_for_selector("#original", state="visible")
    assert page.is_hidden("#drop-zone")
