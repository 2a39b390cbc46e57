"""`striate demo`."""

import striate
from striate.cli.options import JsonOption, ModelOutputOption
from striate.cli.output import print_lines
from striate.cli.training_result import print_training_result
from striate.environment import get_cache_directory


def demo(out: ModelOutputOption = None, as_json: JsonOption = False) -> None:
    """Train on the handwritten digits that scikit-learn ships, and evaluate on a test split of them."""
    from striate.data.digits import write_digits

    data_directory = write_digits(get_cache_directory() / "datasets" / "digits")
    model = striate.train(data_directory, out=out)
    print_training_result(model, as_json, example_input=min((data_directory / "test" / "7").glob("*.png")))
    if not as_json:
        print_lines("", "On the test split:", model.evaluate(data_directory).summarize().lines[0])
