"""The routes: `GET /health` and the page for every model, and the others according to its task's capabilities."""

import asyncio
import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import resources
from string import Template
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from PIL import Image

from striate.concurrency import get_cpu_count
from striate.environment import VERSION
from striate.io.files import JPEG_QUALITY
from striate.io.image import DecodedImage
from striate.model import Model
from striate.server.limits import MAX_PENDING_REQUESTS, MAX_UPLOAD_BYTES, UPLOAD_TIMEOUT_SECONDS, RequestLimitMiddleware
from striate.server.uploads import FILE_FIELD, MAX_UPLOAD_PIXELS, UploadProcessor, receive_upload, run_in_executor
from striate.tasks.base import GenerateMixin, PredictMixin

MAX_GENERATED_IMAGES = 256
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; img-src blob: data:; style-src 'unsafe-inline'; script-src 'self'; connect-src 'self'"
)

_UPLOAD_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    408: {"description": f"The upload took more than {UPLOAD_TIMEOUT_SECONDS} seconds"},
    413: {"description": f"Past {MAX_UPLOAD_BYTES >> 20} MB or {MAX_UPLOAD_PIXELS // 10**6} megapixels"},
    422: {"description": "No file, or not a readable image"},
    429: {"description": f"{MAX_PENDING_REQUESTS} requests are pending already"},
}
# A declared `UploadFile` parameter would generate this schema, but could not limit the other parts of the form.
_UPLOAD_SCHEMA = {
    "type": "object",
    "required": [FILE_FIELD],
    "properties": {FILE_FIELD: {"type": "string", "format": "binary", "description": "An image"}},
}
_UPLOAD_REQUEST = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _UPLOAD_SCHEMA}}}}


def create_app(model: Model[Any, Any]) -> FastAPI:
    """Return the ASGI application that serves `model`."""
    # The interactive docs are off, since they load scripts from the internet.
    app = FastAPI(title="Striate", version=VERSION, docs_url=None, redoc_url=None)
    app.add_middleware(RequestLimitMiddleware, paths=("/predict", "/picture", "/generate"))

    @app.get("/health")
    async def get_health() -> JSONResponse:
        """The model's task and classes."""
        return JSONResponse({"status": "ok", "task": model.task.name, "classes": model.classes})

    capabilities = []
    if isinstance(model.task, PredictMixin):
        capabilities.append("predict")
        _add_prediction_routes(app, model)
    if isinstance(model.task, GenerateMixin):
        capabilities.append("generate")
        _add_generation_route(app, model)
    _add_page_routes(app, capabilities)
    return app


def _add_prediction_routes(app: FastAPI, model: Model[Any, Any]) -> None:
    predictor = model.create_predictor()
    processor = UploadProcessor(predictor)
    # A heatmap takes dozens of forward passes, so previews have their own thread. Waiting for the lock holds no memory.
    preview_executor = ThreadPoolExecutor(1)
    preview_lock = asyncio.Lock()

    def render_prediction(image: DecodedImage, filename: str | None) -> JSONResponse:
        return JSONResponse(predictor.predict_image(image, filename).to_json())

    def render_preview(image: DecodedImage) -> Response:
        return _create_image_response(predictor.render_preview(image), "JPEG", quality=JPEG_QUALITY)

    @app.post("/predict", responses=_UPLOAD_ERROR_RESPONSES, openapi_extra=_UPLOAD_REQUEST)
    async def predict_upload(request: Request) -> JSONResponse:
        """The same object as a line of `striate predict --json`."""
        async with receive_upload(request) as upload:
            return await processor.process(upload, partial(render_prediction, filename=upload.filename))

    @app.post("/picture", responses=_UPLOAD_ERROR_RESPONSES, openapi_extra=_UPLOAD_REQUEST, response_class=Response)
    async def draw_upload(request: Request) -> Response:
        """A JPEG of the image with the prediction drawn on it; for a classifier, a heatmap."""
        async with receive_upload(request) as upload, preview_lock:
            return await processor.process(upload, render_preview, preview_executor)


def _add_generation_route(app: FastAPI, model: Model[Any, Any]) -> None:
    executor = ThreadPoolExecutor(get_cpu_count())

    def render_samples(count: int, seed: int, label: str | None) -> Response:
        is_grid = count > 1
        pixels = model.generate(count, seed, label=label, grid=is_grid)
        return _create_image_response(Image.fromarray(pixels if is_grid else pixels[0]), "PNG")

    @app.get("/generate", response_class=Response)
    async def generate_images(
        count: Annotated[int, Query(ge=1, le=MAX_GENERATED_IMAGES)] = 1,
        seed: Annotated[int, Query(ge=0, lt=2**63)] = 0,
        label: str | None = None,
    ) -> Response:
        """A PNG of one new image, or of a grid of them."""
        return await run_in_executor(executor, partial(render_samples, count, seed, label))


def _add_page_routes(app: FastAPI, capabilities: list[str]) -> None:
    directory = resources.files("striate.server") / "static"
    template = Template((directory / "page.html").read_text(encoding="utf-8"))
    page = template.substitute(capabilities=" ".join(capabilities))
    script = (directory / "page.js").read_bytes()

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(page, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})

    @app.get("/page.js", include_in_schema=False)
    async def get_script() -> Response:
        return Response(script, media_type="text/javascript")


def _create_image_response(image: Image.Image, image_format: str, **save_options: Any) -> Response:
    buffer = io.BytesIO()
    image.save(buffer, image_format, **save_options)
    return Response(buffer.getvalue(), media_type=f"image/{image_format.lower()}")
