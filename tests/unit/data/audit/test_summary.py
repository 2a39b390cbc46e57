import pytest

from striate.data.audit.summary import list_findings, summarize_problems
from striate.data.dataset import Problem


@pytest.mark.parametrize(
    ("kind", "paths", "expected"),
    [
        ("duplicate", "ab", "1 file duplicates another image, and stays on the same side of every split: b"),
        ("duplicate", "abc", "2 files duplicate other images, and stay on the same side of every split, such as b"),
        ("unreadable", "a", "1 file cannot be read and is skipped: a"),
        ("unreadable", "ab", "2 files cannot be read and are skipped, such as a"),
        ("size_mismatch", "a", "1 file was annotated at another size, and is skipped: a (message)"),
        ("not_image", "ab", "message: 2, such as a"),
        ("not_image", "a", "message: a"),
    ],
)
def test_summary_agrees_with_the_file_count(kind, paths, expected):
    assert summarize_problems([Problem(kind, tuple(paths), "message")]) == [expected]


def test_class_problems_are_counted_by_class():
    problems = [Problem("missing_class", (), f"class {name} is missing") for name in "abc"]
    assert summarize_problems(problems) == ["class a is missing, and 2 more like it"]


def test_details_are_truncated():
    (finding,) = list_findings([Problem("not_image", tuple("abcde"), "message")], max_details=2)
    assert finding.details == ["a", "b", "and 3 more; `striate check --json` lists all"]


def test_paths_in_one_line_are_truncated():
    (finding,) = list_findings([Problem("duplicate", tuple("abcdefghi"), "message")], max_details=2)
    assert finding.details == ["a, b, c, d, e, f, g, h, ...: message"]
