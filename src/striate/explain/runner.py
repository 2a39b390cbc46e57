"""What all explanation methods share: method selection, option validation and image loading."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from striate.errors import ImageError, InvalidParameterError, format_argument, format_parameter
from striate.explain.explanation import ExplainRequest, Explanation
from striate.io.image import DecodedImage, ImageSource
from striate.transforms.preprocessing import Preprocessing

# The longer side of a heatmap's picture.
PICTURE_SIZE = 512
# Leaves room for the method's name in a file name.
MAX_IMAGE_NAME_LENGTH = 40
METHOD_ALIASES = {"maximize": "maximise", "grad-cam": "gradcam"}

# The fields of `ExplainRequest` that only some methods take.
OptionName = Literal["layer", "unit", "label", "text"]


@dataclass(frozen=True)
class ExplainInput:
    """One readable image of a request.

    Attributes:
        name: The file's stem, or `image<index>` for an image in memory.
        pixels: uint8 of shape (height, width, 3), preprocessed exactly as for prediction.
    """

    name: str
    source: ImageSource
    image: DecodedImage
    pixels: np.ndarray


@dataclass(frozen=True)
class ExplainContext:
    """One run of a method: its request, and the explanation to which it adds its results."""

    request: ExplainRequest
    preprocessing: Preprocessing
    explanation: Explanation

    def iterate_inputs(self) -> Iterator[ExplainInput]:
        """Decode the request's images lazily, in order. Unreadable ones are skipped and listed in `errors`.

        Raises:
            InvalidParameterError: The request has no image.
            ImageError: None of its images is readable.
        """
        if not self.request.images:
            method = format_argument("method", self.explanation.method)
            raise InvalidParameterError(f"{method} requires at least 1 image, got 0.")
        readable_count = 0
        for index, source in enumerate(self.request.images):
            path = source if isinstance(source, Path) else Path(f"image{index}")
            try:
                image = self.preprocessing.decode(source)
                pixels = self.preprocessing.apply(image)
            except ImageError as error:
                self.explanation.errors.append(f"{path}: {error}")
                continue
            readable_count += 1
            yield ExplainInput(path.stem[:MAX_IMAGE_NAME_LENGTH], source, image, pixels)
        if readable_count == 0:
            raise ImageError(self.explanation.errors[0])


@dataclass(frozen=True)
class Method[ModelT]:
    """One row of a task's table of methods.

    Attributes:
        run: Takes the model, in whichever form the task's methods need, and adds its results to the context.
        options: The options that it takes. Any other is refused.
    """

    run: Callable[[ModelT, ExplainContext], None]
    options: tuple[OptionName, ...] = ()


def run_method[ModelT](
    methods: Mapping[str, Method[ModelT]], model: ModelT, preprocessing: Preprocessing, request: ExplainRequest
) -> Explanation:
    """Run the requested method, whose name is case-insensitive. The first of `methods` is the default.

    Raises:
        InvalidParameterError: The method is unknown, or an option is set that it does not take.
    """
    name = (request.method or next(iter(methods))).lower()
    name = METHOD_ALIASES.get(name, name)
    if name not in methods:
        raise InvalidParameterError(
            f"{format_parameter('method')} must be one of {', '.join(methods)}, got {request.method!r}."
        )
    method = methods[name]
    for option in get_args(OptionName):
        if getattr(request, option) is not None and option not in method.options:
            raise InvalidParameterError(
                f"{format_parameter(option)} does not apply to {format_argument('method', name)}. Leave it out."
            )
    explanation = Explanation(name)
    method.run(model, ExplainContext(request, preprocessing, explanation))
    return explanation
