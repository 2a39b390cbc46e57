"""`striate serve`."""

import os
from typing import Annotated

from typer import Option

import striate
from striate.cli.exit_status import ExitStatus
from striate.cli.options import ModelArgument


def serve(
    model: ModelArgument,
    port: Annotated[int, Option(help="The TCP port; 0 selects a free one.")] = 8000,
    host: Annotated[
        str, Option(help="The address to bind. 0.0.0.0 exposes the server to the network, with no authentication.")
    ] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Accept this Host header too, such as a reverse proxy's name. May be repeated."),
    ] = None,
) -> None:
    """Serve a web page and an HTTP API, with POST /predict."""
    from striate.server.runner import run_server

    exit_status = ExitStatus.SUCCESS
    try:
        run_server(striate.load(model), host, port, allowed_hosts=allow_host or ())
    except KeyboardInterrupt:
        exit_status = ExitStatus.INTERRUPTED
    # A normal exit would join the worker threads, and a prediction on a large image can run for minutes.
    os._exit(exit_status)
