"""Receiving uploaded images, and working on them within the memory budget."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from striate.concurrency import get_cpu_count
from striate.errors import ImageTooLargeError, StriateError
from striate.inference.predictor import Predictor
from striate.io.decode import decode_image
from striate.io.image import DecodedImage
from striate.server.memory_budget import MemoryBudget
from striate.server.memory_estimate import estimate_request_bytes

FILE_FIELD = "file"
MAX_UPLOAD_PIXELS = 110_000_000
MEMORY_BUDGET_BYTES = 2 * 2**30
SMALL_UPLOAD_RESERVE_BYTES = 512 * 2**20
# A file is spooled to disk past 1 MB, but the other fields of a form stay in memory.
MAX_FORM_FIELDS = 16
MAX_FORM_FIELD_BYTES = 16 * 2**10


@asynccontextmanager
async def receive_upload(request: Request) -> AsyncIterator[UploadFile]:
    """Spool the file in the multipart field `FILE_FIELD`, and delete it after the block.

    Raises:
        HTTPException: 422 if there is no such file; 400 if the form is malformed or has several files.
    """
    missing_file_message = f"the request must be multipart/form-data, with an image in the field {FILE_FIELD!r}"
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, missing_file_message)
    try:
        async with request.form(max_files=1, max_fields=MAX_FORM_FIELDS, max_part_size=MAX_FORM_FIELD_BYTES) as form:
            upload = form.get(FILE_FIELD)
            if not isinstance(upload, UploadFile):
                raise HTTPException(HTTPStatus.UNPROCESSABLE_ENTITY, missing_file_message)
            yield upload
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the client disconnected during the upload") from None


async def run_in_executor[Result](executor: Executor, function: Callable[[], Result]) -> Result:
    """Call `function` on a worker thread.

    Raises:
        HTTPException: 413 in place of `ImageTooLargeError`, and 422 in place of any other `StriateError`.
    """

    def call_function() -> Result:
        try:
            return function()
        except ImageTooLargeError as error:
            status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            detail = str(error)
        except StriateError as error:
            status = HTTPStatus.UNPROCESSABLE_ENTITY
            detail = str(error)
        # Chaining would keep the pixels in the traceback's frames alive after their memory is returned to the budget.
        raise HTTPException(status, detail)

    return await asyncio.get_running_loop().run_in_executor(executor, call_function)


class UploadProcessor:
    """Decodes uploads and applies a function to them on worker threads, within `MEMORY_BUDGET_BYTES` in all."""

    def __init__(self, predictor: Predictor[Any, Any]) -> None:
        self._preprocessing = predictor.preprocessing
        self._class_count = len(predictor.manifest.classes)
        self._budget = MemoryBudget(MEMORY_BUDGET_BYTES, SMALL_UPLOAD_RESERVE_BYTES)
        # An estimate needs the whole file in memory before the budget covers it, so they are made one at a time.
        self._estimate_executor = ThreadPoolExecutor(1)
        # Large uploads have their own threads, or they could occupy every thread for seconds.
        self._small_upload_executor = ThreadPoolExecutor(get_cpu_count())
        self._large_upload_executor = ThreadPoolExecutor(get_cpu_count())

    async def process[Result](
        self, upload: UploadFile, function: Callable[[DecodedImage], Result], executor: Executor | None = None
    ) -> Result:
        """Wait for memory, and return `function` of the decoded upload.

        Args:
            function: Its result must not refer to the image, whose memory is returned to the budget.
            executor: Runs `function` in place of the shared threads.
        """
        byte_count = await run_in_executor(self._estimate_executor, lambda: self._estimate_bytes(upload))
        if executor is None:
            is_small = byte_count <= SMALL_UPLOAD_RESERVE_BYTES
            executor = self._small_upload_executor if is_small else self._large_upload_executor
        async with self._budget.allocate(byte_count):
            return await run_in_executor(executor, lambda: function(self._decode(upload)))

    def _estimate_bytes(self, upload: UploadFile) -> int:
        return estimate_request_bytes(_read_content(upload), self._preprocessing, self._class_count, MAX_UPLOAD_PIXELS)

    def _decode(self, upload: UploadFile) -> DecodedImage:
        return decode_image(_read_content(upload), self._preprocessing.decode_size, MAX_UPLOAD_PIXELS)


def _read_content(upload: UploadFile) -> bytes:
    upload.file.seek(0)
    return upload.file.read()
