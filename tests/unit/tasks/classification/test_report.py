import base64
import io
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import striate
from tests.support.images import CLASS_COLORS, make_image, save_image, write_color_classes

MARKUP_NAME = "<script>alert(1)<"


@pytest.fixture(scope="module")
def model_with_wrong_label(tiny_backbone, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_color_classes(root, 15, class_colors={MARKUP_NAME: CLASS_COLORS["red"], "blue": CLASS_COLORS["blue"]})
    exif = Image.Exif()
    exif[0x010F] = "Secret camera"
    save_image(make_image(1, color=CLASS_COLORS["red"]), root / "blue/wrong.jpg", exif=exif, comment=b"Secret")
    return striate.train(root, net=tiny_backbone, out=tmp_path_factory.mktemp("models") / "model")


@pytest.fixture
def page(browser, model_with_wrong_label):
    page = browser.new_page(viewport={"width": 375, "height": 700}, color_scheme="dark")
    page.goto(model_with_wrong_label.report.as_uri())
    yield page
    page.close()


def test_headline_gives_the_accuracy(page):
    assert "96.8% accuracy" in page.inner_text(".headline")


def test_class_name_with_markup_stays_text(page):
    assert MARKUP_NAME in page.inner_text(".matrix")
    assert page.locator("script").count() == 0


def test_matrix_cell_opens_its_images(page):
    assert not page.is_visible("#cell-1-0")
    page.click("a[href='#cell-1-0']")
    assert "blue/wrong.jpg" in page.inner_text("#cell-1-0")
    assert page.is_visible("#cell-1-0 img")


def test_page_fits_a_phone_screen(page):
    page.click("a[href='#cell-1-0']")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_page_has_no_errors_or_external_requests(page):
    events = []
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: events.append(event))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or events.append(request))
    page.reload()
    assert not events


def test_thumbnails_carry_no_metadata(model_with_wrong_label):
    report = model_with_wrong_label.report.read_text()
    thumbnails = [base64.b64decode(text) for text in re.findall(r'base64,([^"]+)', report)]
    assert thumbnails
    assert not any(b"Secret" in content or Image.open(io.BytesIO(content)).getexif() for content in thumbnails)


def test_wrong_label_is_listed(model_with_wrong_label):
    assert [issue.path for issue in model_with_wrong_label.likely_wrong_labels] == ["blue/wrong.jpg"]


def test_report_stays_small_with_500_classes(tiny_backbone):
    images = np.random.default_rng(0).integers(0, 256, (1500, 8, 8, 3), np.uint8)
    report = striate.train(images, np.arange(1500) % 500, net=tiny_backbone, size=32).report.read_text()
    assert len(report) < 1e6
    assert "The most frequent confusions" in report


def test_evaluation_report_has_heatmaps_of_the_errors(classifier):
    images = [make_image(seed, color=CLASS_COLORS["red"]) for seed in (501, 502)]
    assert classifier.evaluate(images, ["red", "blue"], report="new.html").accuracy == 0.5
    assert "Bright regions led to the wrong prediction" in Path("new.html").read_text()
