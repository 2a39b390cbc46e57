import pytest
from PIL import Image

from striate.reporting.page import (
    CollapsibleList,
    ConfusionMatrix,
    Figure,
    Gallery,
    Link,
    MatrixCell,
    Section,
    Table,
    render_report,
)
from striate.reporting.plot import Line, build_plot
from striate.reporting.thumbnails import encode_data_uri

MARKUP = '"><script>alert(1)</script>'


def render_parts(*parts):
    return render_report("Title", "Headline", [], [Section("Section", parts)]).decode()


def render_every_part(text):
    figure = Figure(encode_data_uri(Image.new("RGB", (8, 8))), text, text)
    cells = [[MatrixCell(3, 1.0), MatrixCell(0, 0.0)], [MatrixCell(1, 0.25, "cell-1-0"), MatrixCell(3, 0.75)]]
    parts = [
        text,
        Table([text, text], [[text, Link(text, text)]]),
        ConfusionMatrix([text, "blue"], cells),
        Gallery([figure], text, anchor="cell-1-0"),
        Gallery([figure], is_wide=True),
        CollapsibleList(text, [text]),
        build_plot([Line(text, [1, 2], [0, 1]), Line(text, [1, 2], [1, 0], is_reference=True)], text, text),
        build_plot([Line(text, [1], [0]), Line(text, [2], [1])], text, text),
    ]
    return render_report(text, text, [text], [Section(text, parts)])


def test_text_is_escaped_in_every_part():
    assert b"<script" not in render_every_part(MARKUP)


def test_text_is_escaped_once():
    assert "<td>a &amp; b</td>" in render_parts(Table([], [["a & b"]]))


def test_section_without_parts_is_omitted():
    assert "<h2>" not in render_parts()


def test_undecodable_file_name_is_rendered_as_an_escape():
    assert r"caf\udce9.jpg" in render_parts("caf\udce9.jpg")


def test_subclass_renders_as_its_base_part():
    class MetricsTable(Table):
        pass

    assert "<td>0.5</td>" in render_parts(MetricsTable([], [[0.5]]))


def test_unrelated_class_with_the_name_of_a_part_is_rejected():
    with pytest.raises(TypeError, match="cannot hold a value of type Table"):
        render_parts(type("Table", (), {})())


@pytest.fixture
def phone_page(browser, tmp_path):
    """A report with every part on a narrow dark screen, and the console messages, dialogs and requests it caused."""
    path = tmp_path / "report.html"
    path.write_bytes(render_every_part(MARKUP))
    page = browser.new_page(viewport={"width": 375, "height": 700}, color_scheme="dark")
    events = []
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: events.append(event))
    page.on("request", lambda request: request.url.startswith(("file:", "data:")) or events.append(request))
    page.goto(path.as_uri())
    yield page, events
    page.close()


def test_browser_shows_markup_as_text_without_side_effects(phone_page):
    page, events = phone_page
    assert MARKUP in page.inner_text(".matrix")
    assert page.locator("script").count() == 0
    assert not events


def test_matrix_cell_reveals_its_gallery(phone_page):
    page, _ = phone_page
    assert not page.is_visible("#cell-1-0")
    page.click("a[href='#cell-1-0']")
    assert page.is_visible("#cell-1-0 img")


def test_page_fits_a_narrow_screen(phone_page):
    page, _ = phone_page
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
