"""The `striate` command: its subcommands, its process settings, and the conversion of errors to messages."""

import errno
import sys
from typing import Annotated, NoReturn

import typer

import striate
from striate.cli.augment import augment
from striate.cli.cache import cache
from striate.cli.check import check
from striate.cli.compare import compare
from striate.cli.demo import demo
from striate.cli.evaluate import evaluate
from striate.cli.exit_status import ExitStatus
from striate.cli.explain import explain
from striate.cli.export import export
from striate.cli.generate import generate
from striate.cli.lab import lab
from striate.cli.nets import nets
from striate.cli.predict import predict
from striate.cli.process import enable_mps_fallback, retain_freed_memory
from striate.cli.search import search
from striate.cli.serve import serve
from striate.cli.streams import protect_standard_streams
from striate.cli.train import train
from striate.errors import StriateError, use_flag_syntax
from striate.logging import escape_control_characters

COMMANDS = (
    demo,
    check,
    train,
    evaluate,
    compare,
    predict,
    search,
    generate,
    explain,
    export,
    serve,
    nets,
    lab,
    augment,
    cache,
)
# These trade memory for speed in backward passes. The memory of the others, such as predict and serve, must stay flat.
GRADIENT_COMMAND_NAMES = ("train", "explain", "lab")

_ADVICE_BY_ERRNO: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space, or write to another disk."),
    **dict.fromkeys((errno.EACCES, errno.EROFS), "Close any program that has it open, or choose another path."),
}

app = typer.Typer(
    help="Turn a directory of images into a trained, explained, deployable network. Start with: striate train DATA",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    app.command()(command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"striate {striate.__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    """Configure this process and run the command in `sys.argv`. This is the console script."""
    protect_standard_streams()
    enable_mps_fallback()
    if len(sys.argv) > 1 and sys.argv[1] in GRADIENT_COMMAND_NAMES:
        retain_freed_memory()
    run_command(sys.argv[1:])


def run_command(arguments: list[str]) -> None:
    """Run one command without changing any process setting.

    Raises:
        SystemExit: Always, with an `ExitStatus`.
    """
    try:
        with use_flag_syntax():
            app(arguments, prog_name="striate")
    except StriateError as error:
        _exit_with_error(str(error))
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        _exit_with_error(f"{cause}. {_ADVICE_BY_ERRNO.get(error.errno, '')}".strip())
    except ModuleNotFoundError as error:
        _exit_with_error(
            f"This command requires {error.name}, which a runtime-only install leaves out. Install Striate in full."
        )


def _exit_with_error(message: str) -> NoReturn:
    print(f"Error: {escape_control_characters(message)}", file=sys.stderr)
    sys.exit(ExitStatus.FAILURE)
