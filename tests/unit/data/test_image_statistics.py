from striate.data.dataset import Sample
from striate.data.image_statistics import DEFAULT_STATISTICS, ImageStatistics, compute_image_statistics
from tests.support.images import make_image


def make_samples(sources, split="train"):
    return [Sample(str(index), source, (), split) for index, source in enumerate(sources)]


def test_median_side_is_that_of_the_readable_training_images():
    images = [make_image(0, size) for size in ((10, 30), (50, 20), (400, 400))]
    samples = make_samples([*images, b"not an image"]) + make_samples([make_image(0, (900, 900))] * 5, "test")
    assert compute_image_statistics(samples) == ImageStatistics(median_side=50, is_grayscale=False)


def test_one_color_image_makes_the_set_color():
    gray_images = [make_image(seed).convert("L") for seed in range(3)]
    assert compute_image_statistics(make_samples(gray_images)).is_grayscale
    assert not compute_image_statistics(make_samples([*gray_images, make_image(0)])).is_grayscale


def test_unreadable_images_give_the_default():
    assert compute_image_statistics(make_samples([b"not an image"])) == DEFAULT_STATISTICS
