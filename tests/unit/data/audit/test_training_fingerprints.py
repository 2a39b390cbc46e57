import hashlib

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image, ImageOps

from striate.data.audit.training_fingerprints import TrainingFingerprints
from striate.data.fingerprint import FINGERPRINT_DTYPE
from striate.errors import ModelFormatError
from tests.support.fingerprints import make_camera_frames, scan_samples
from tests.support.images import encode_image, load_digits, make_image

IMAGES = [make_image(seed) for seed in range(40)]
MIRRORED_IMAGES = [ImageOps.mirror(image) for image in IMAGES]
COPY_FUNCTIONS = {
    "same_file": encode_image,
    "same_pixels": lambda image: encode_image(image, "BMP"),
    "reencoded": lambda image: encode_image(image, "JPEG", quality=60),
    "downscaled": lambda image: encode_image(image.resize((53, 40)), "JPEG"),
    "upscaled": lambda image: encode_image(image.resize((200, 160))),
    "mirrored": lambda image: encode_image(ImageOps.mirror(image)),
    "mirrored_and_reencoded": lambda image: encode_image(ImageOps.mirror(image), "JPEG"),
}


def build_fingerprints(*arguments, **options):
    return TrainingFingerprints.from_samples(*scan_samples(*arguments, **options))


def find_matches(training_fingerprints, *arguments, **options):
    return training_fingerprints.find_matches(*scan_samples(*arguments, **options))


def encode_jpegs(images, quality=90):
    return [encode_image(Image.fromarray(np.asarray(image)), "JPEG", quality=quality) for image in images]


@pytest.fixture(scope="module")
def training_fingerprints():
    content = build_fingerprints([encode_image(image) for image in IMAGES]).to_bytes()
    return TrainingFingerprints.from_bytes(content)


@pytest.mark.parametrize("copy_image", COPY_FUNCTIONS.values(), ids=COPY_FUNCTIONS)
def test_copies_match(training_fingerprints, copy_image):
    assert find_matches(training_fingerprints, [copy_image(image) for image in IMAGES]).all()


def test_other_images_do_not_match(training_fingerprints):
    assert not find_matches(training_fingerprints, encode_jpegs(make_image(seed) for seed in range(100, 200))).any()


def test_relabeled_copy_matches(training_fingerprints):
    assert find_matches(training_fingerprints, encode_jpegs(IMAGES[:3]), labels="xyz").all()


def test_repeats_of_one_copy_all_match(training_fingerprints):
    assert find_matches(training_fingerprints, encode_jpegs([IMAGES[0]] * 30)).all()


def test_copy_matches_when_training_has_other_copies():
    fingerprints = build_fingerprints([*IMAGES, *encode_jpegs(IMAGES, quality=95)])
    assert find_matches(fingerprints, [image.resize((53, 40)) for image in IMAGES]).all()


def test_roboflow_copies_match_by_stem_and_class():
    fingerprints = build_fingerprints(IMAGES[:1], names=[f"train/x_jpg.rf.{'a' * 32}.jpg"])
    names = [f"test/{stem}_jpg.rf.{'b' * 32}.jpg" for stem in "xxy"]
    assert find_matches(fingerprints, IMAGES[1:4], labels="aba", names=names).tolist() == [True, False, False]


@pytest.mark.parametrize("training_count", [2, 8, 120])
@pytest.mark.parametrize("encode_frames", [list, encode_jpegs], ids=["same_format", "other_format"])
def test_new_frames_of_a_fixed_camera_do_not_match(training_count, encode_frames):
    fingerprints = build_fingerprints(make_camera_frames(training_count), labels=np.arange(training_count) % 2)
    new_frames = encode_frames(make_camera_frames(60, seed=1))
    assert not find_matches(fingerprints, new_frames, labels=np.arange(60) % 2).any()


def test_repeated_shot_of_an_isolated_subject_matches():
    first_frame, *other_frames = make_camera_frames(3)
    assert find_matches(build_fingerprints([first_frame, *IMAGES[1:]]), other_frames).all()


def test_many_frames_of_a_scene_with_one_training_frame_do_not_match():
    first_frame, *other_frames = make_camera_frames(40)
    assert not find_matches(build_fingerprints([first_frame, *IMAGES[1:]]), other_frames).any()


def test_mirror_image_class_does_not_match():
    fingerprints = build_fingerprints(IMAGES[:20] + MIRRORED_IMAGES[20:], labels="b" * 20 + "d" * 20)
    assert not find_matches(fingerprints, MIRRORED_IMAGES[:20] + IMAGES[20:], labels="d" * 20 + "b" * 20).any()


def test_copy_matches_when_training_has_its_mirror_image_in_another_class():
    fingerprints = build_fingerprints(IMAGES + MIRRORED_IMAGES, labels="b" * 40 + "d" * 40)
    assert find_matches(fingerprints, encode_jpegs(IMAGES), labels="b" * 40).all()


def test_single_mirrored_copy_in_another_class_matches(training_fingerprints):
    images = [MIRRORED_IMAGES[0], *(make_image(seed) for seed in range(100, 120))]
    assert np.flatnonzero(find_matches(training_fingerprints, images, labels="d" * 21)).tolist() == [0]


@pytest.mark.parametrize("encode_digits", [list, encode_jpegs], ids=["same_format", "other_format"])
def test_similar_digits_do_not_match(encode_digits):
    images, labels = load_digits(1797)
    fingerprints = build_fingerprints(list(images[:1400]), labels[:1400])
    assert not find_matches(fingerprints, encode_digits(images[1400:]), labels[1400:]).any()


def test_uniform_images_match_only_exactly():
    images = [np.full((8, 8), value, np.uint8) for value in (0, 100, 101)]
    assert find_matches(build_fingerprints(images[:2]), images).tolist() == [True, True, False]


def test_merge_matches_the_images_of_both():
    merged = build_fingerprints(IMAGES[:2]).merge(build_fingerprints(IMAGES[2:5]))
    assert len(merged) == 5
    assert find_matches(merged, encode_jpegs(IMAGES[:6])).tolist() == [True] * 5 + [False]


def test_empty_fingerprints_match_nothing():
    fingerprints = TrainingFingerprints.from_bytes(build_fingerprints([]).to_bytes())
    assert len(fingerprints) == 0
    assert not find_matches(fingerprints, IMAGES[:2]).any()


def test_empty_query_gives_an_empty_mask(training_fingerprints):
    assert find_matches(training_fingerprints, []).shape == (0,)


def test_unknown_arrays_are_ignored(training_fingerprints):
    content = training_fingerprints.to_bytes()
    extended_content = safetensors.numpy.save(safetensors.numpy.load(content) | {"extension": np.zeros(3)})
    assert TrainingFingerprints.from_bytes(extended_content).to_bytes() == content


@pytest.mark.parametrize("parse", [TrainingFingerprints.from_bytes, TrainingFingerprints.from_format2_bytes])
@pytest.mark.parametrize("content", [b"", b"damaged file", safetensors.numpy.save({"other": np.zeros(1)})], ids=len)
def test_damaged_content_is_refused(parse, content):
    with pytest.raises(ModelFormatError, match="training fingerprints are damaged"):
        parse(content)


def test_stored_size_is_a_few_hundred_bytes_per_image(training_fingerprints):
    assert len(training_fingerprints.to_bytes()) < 350 * len(IMAGES)


def test_stored_keys_are_stable():
    """Saved models hold these keys, so a change to how they are computed needs a new model format."""
    samples, fingerprints = scan_samples(IMAGES[:1])
    fingerprints["coefficients"] = np.arange(162) * 37 % 23 - 11
    keys = TrainingFingerprints.from_samples(samples, fingerprints).bucket_index.keys
    assert hashlib.sha256(keys.tobytes()).hexdigest()[:16] == "ef36589a4d0a4f97"


class TestFormat2Conversion:
    @pytest.fixture
    def content(self, format2_directory):
        return (format2_directory / "models/classify-ridge-int8/seen.safetensors").read_bytes()

    @pytest.fixture
    def paths(self, format2_directory):
        return sorted(format2_directory.glob("data/colors/train/*/*"))

    @pytest.fixture
    def copies(self, paths):
        copies = []
        for path in paths:
            with Image.open(path) as image:
                copies.append(image.resize((2 * image.width, 2 * image.height)))
        return copies

    def test_model_matches_resized_copies(self, content, copies):
        fingerprints = TrainingFingerprints.from_format2_bytes(content)
        assert len(fingerprints) == len(copies)
        assert find_matches(fingerprints, copies).all()

    def test_export_matches_exact_repeats_only(self, content, paths, copies):
        arrays = safetensors.numpy.load(content)
        rows = arrays["fingerprints"].copy()
        rows.view(FINGERPRINT_DTYPE)["coefficients"] = 0
        fingerprints = TrainingFingerprints.from_format2_bytes(safetensors.numpy.save(arrays | {"fingerprints": rows}))
        assert find_matches(fingerprints, paths).all()
        assert not find_matches(fingerprints, copies).any()
