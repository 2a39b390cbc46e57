"""Exports, bulk prediction and the server.

Usage: python benchmarks/deployment.py exports WORK DATA
       python benchmarks/deployment.py bulk WORK DATA ALL_EUROSAT
       python benchmarks/deployment.py server WORK DATA
"""

import contextlib
import http.client
import io
import json
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from generated import write_linked_split
from measure import measure_cli, measure_command, measure_training, print_header, print_row, set_up_benchmark

import striate
from striate.concurrency import get_cpu_count, map_in_threads
from striate.inference.backend import OnnxBackend

DEPLOYMENT_PAGE = Path(__file__).parent.parent / "docs" / "deployment.md"
CLIENT_COUNT = 16
LOAD_SECONDS = 60
MEMORY_SAMPLE_COUNT = 4
TRUNCATED_UPLOAD_COUNT = 50
MULTIPART_BODY = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--edge--\r\n'
MULTIPART_HEADERS = {"Content-Type": "multipart/form-data; boundary=edge"}


class Upload(NamedTuple):
    """A file to send. `expected_probabilities` is None if the file is truncated."""

    content: bytes
    expected_probabilities: dict[str, float] | None


class RequestResult(NamedTuple):
    latency_seconds: float
    is_valid_upload: bool
    is_response_correct: bool


def benchmark_exports(work_directory: Path, data: Path) -> None:
    """Compare the documented ONNX example with `predict`, and int8 exports with float ones."""
    export_path = work_directory / "model.onnx"
    print_header(["float export, by the documented example", "same label", "mean confidence gap"])
    for name in ("flowers", "trash", "eurosat"):
        model = striate.train(data / name, out=work_directory / "model", overwrite=True, quiet=True)
        model.export(export_path, overwrite=True)
        predictions = model.predict(data / name / "test")
        labels, confidences = zip(*run_documented_example(work_directory, [item.path for item in predictions]))
        is_same_label = [prediction.label == label for prediction, label in zip(predictions, labels)]
        gaps = [abs(prediction.confidence - confidence) for prediction, confidence in zip(predictions, confidences)]
        print_row(name, np.mean(is_same_label), np.mean(gaps))

    print_header(["int8 export, flowers", "recipe", "MB", "accuracy", "float accuracy", "images per second", "float"])
    for net in (None, "resnet18", "efficientnet_b0"):
        model = striate.train(data / "flowers", net=net, out=work_directory / "model", overwrite=True, quiet=True)
        result = model.export(export_path, int8=True, overwrite=True)
        accuracies = (result.accuracy, result.float_accuracy)
        throughputs = (result.images_per_second, result.float_images_per_second)
        print_row(net or "default", result.recipe, result.bytes / 1e6, *accuracies, *throughputs)


def run_documented_example(work_directory: Path, image_paths: Sequence[str]) -> list[tuple[str, float]]:
    """Run the manual's ONNX example on `work_directory/model.onnx`, and return each label and confidence."""
    example = re.search(r"```python\n(import json.*?)```", DEPLOYMENT_PAGE.read_text(), re.DOTALL)[1]
    with (
        contextlib.chdir(work_directory),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        mock.patch.object(sys, "argv", ["", *image_paths]),
    ):
        exec(example, {})
    return [(label, float(confidence)) for label, confidence in map(str.split, stdout.getvalue().splitlines())]


def measure_session_throughput(model_directory: Path, image_count: int = 1500) -> float:
    """Return the images per second of ONNX Runtime alone, on preprocessed pixels, with one thread per core."""
    backend = OnnxBackend((model_directory / "model.onnx").read_bytes())
    size = striate.load(model_directory).manifest.preprocessing.size
    pixels = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
    thread_count = get_cpu_count()
    images_per_thread = image_count // thread_count

    def run_session(_: int) -> None:
        for _ in range(images_per_thread):
            backend.run(pixels=pixels)

    start_time = time.perf_counter()
    list(map_in_threads(run_session, range(thread_count)))
    return images_per_thread * thread_count / (time.perf_counter() - start_time)


def benchmark_bulk_prediction(work_directory: Path, data: Path, eurosat: Path) -> None:
    """Compare `striate predict` on 2,700 and 27,000 files with the session alone."""
    model_directory = work_directory / "model"
    measure_training(data / "eurosat", model_directory)
    print_header(["files", "images per second", "session alone, before and after", "fraction", "peak MB"])
    directories = {2700: write_linked_split(work_directory / "eurosat-2700", eurosat, 10), 27000: eurosat}
    for file_count, directory in directories.items():
        throughput_before = measure_session_throughput(model_directory)
        run = measure_cli("predict", model_directory, directory, "--out", work_directory / "out.csv", "--overwrite")
        session_throughput = (throughput_before + measure_session_throughput(model_directory)) / 2
        throughput = file_count / run.seconds
        print_row(file_count, throughput, session_throughput, throughput / session_throughput, run.peak_megabytes)


def send_requests(port: int, uploads: Sequence[Upload], deadline: float, seed: int) -> list[RequestResult]:
    """Send random `uploads` over one connection until `time.perf_counter()` passes `deadline`."""
    rng = np.random.default_rng(seed)
    results = []
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        while (start_time := time.perf_counter()) < deadline:
            upload = uploads[rng.integers(len(uploads))]
            connection.request("POST", "/predict", MULTIPART_BODY % upload.content, MULTIPART_HEADERS)
            response = connection.getresponse()
            probabilities = json.loads(response.read()).get("probabilities")
            is_valid = upload.expected_probabilities is not None
            expected_status = HTTPStatus.OK if is_valid else HTTPStatus.UNPROCESSABLE_ENTITY
            is_correct = (response.status, probabilities) == (expected_status, upload.expected_probabilities)
            results.append(RequestResult(time.perf_counter() - start_time, is_valid, is_correct))
    return results


def benchmark_server(work_directory: Path, data: Path) -> None:
    """Load a local server with valid and truncated uploads, and print its throughput, latency and memory."""
    model = striate.train(data / "flowers", out=work_directory / "model", overwrite=True, quiet=True)
    start_time = time.perf_counter()
    predictions = model.predict(data / "flowers" / "test")
    bulk_throughput = len(predictions) / (time.perf_counter() - start_time)
    uploads = [Upload(Path(prediction.path).read_bytes(), prediction.probabilities) for prediction in predictions]
    for index, upload in enumerate(uploads[:TRUNCATED_UPLOAD_COUNT]):
        uploads.append(Upload(upload.content[: 20 * index], None))

    command = [sys.executable, "-m", "striate", "serve", str(model.path), "--port", "0"]
    resident_megabytes = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stderr.readline())[1])
            deadline = time.perf_counter() + LOAD_SECONDS
            with ThreadPoolExecutor(CLIENT_COUNT) as pool:
                futures = [pool.submit(send_requests, port, uploads, deadline, seed) for seed in range(CLIENT_COUNT)]
                for _ in range(MEMORY_SAMPLE_COUNT):
                    # The last sample is taken just before the load ends.
                    time.sleep(0.95 * LOAD_SECONDS / MEMORY_SAMPLE_COUNT)
                    resident_megabytes.append(int(measure_command("ps", "-o", "rss=", "-p", server.pid).stdout) // 1024)
                results = [result for future in futures for result in future.result()]
        finally:
            server.terminate()

    latencies, is_valid, is_correct = map(np.array, zip(*results))
    throughput = is_valid.sum() / LOAD_SECONDS
    request_counts = (is_valid.sum(), (~is_valid).sum(), (~is_correct).sum())
    latency_milliseconds = 1000 * np.quantile(latencies[is_valid], [0.5, 0.99])
    print_header(["valid", "invalid", "incorrect", "valid per second", "fraction of bulk", "p50 ms", "p99 ms", "MB"])
    print_row(*request_counts, throughput, throughput / bulk_throughput, *latency_milliseconds, resident_megabytes)


BENCHMARKS = {"exports": benchmark_exports, "bulk": benchmark_bulk_prediction, "server": benchmark_server}

if __name__ == "__main__":
    paths = [Path(argument).absolute() for argument in sys.argv[2:]]
    set_up_benchmark(paths[0])
    BENCHMARKS[sys.argv[1]](*paths)
