"""What `train` and `demo` print about a finished model."""

from typing import TYPE_CHECKING, Any

from striate.cli.output import print_json, print_lines, quote_path
from striate.environment import get_rank

if TYPE_CHECKING:
    from striate.model import Model


def print_training_result(model: Model[Any, Any], as_json: bool, example_input: object = "IMAGE_OR_DIRECTORY") -> None:
    """Print the metrics, the model's files and the commands to try next. Under `torchrun`, only rank 0 prints."""
    if get_rank() > 0:
        return
    if as_json:
        print_json(model.scores | {"model": str(model.path), "likely_wrong_labels": model.likely_wrong_labels})
        return
    first_command, *other_commands = _suggest_commands(model, example_input)
    print_lines(
        *model.scores.summarize().lines,
        "",
        f"Model:  {model.path}",
        f"Report: {model.report}",
        f"Next:   striate {first_command}",
        *(f"        striate {command}" for command in other_commands),
    )


def _suggest_commands(model: Model[Any, Any], example_input: object) -> list[str]:
    from striate.tasks.base import GenerateMixin, PredictMixin

    model_path = quote_path(model.path)
    commands = []
    if isinstance(model.task, PredictMixin):
        commands.append(f"predict {model_path} {quote_path(example_input)}")
    if isinstance(model.task, GenerateMixin):
        commands.append(f"generate {model_path} --count 64 --grid")
    return [*commands, f"evaluate {model_path} LABELED_DATA", f"serve {model_path}"]
