from hypothesis import given
from hypothesis import strategies as st

from striate.data.file_index import FileIndex

WORDS = st.text("abcé猫019_", min_size=1, max_size=4)
PATHS = st.lists(st.tuples(WORDS, WORDS).map(lambda words: f"{words[0]}/{words[1]}.jpg"), min_size=1, unique=True)


def test_missing_file_does_not_match_same_name_in_other_directory():
    assert not FileIndex(["cat/1.jpg", "dog/2.jpg", "cat/2.jpg"]).find_paths("dog/1.jpg")


def test_ambiguous_name_returns_all_matches():
    assert FileIndex(["cat/1.jpg", "dog/2.jpg", "cat/2.jpg"]).find_paths("2.jpg") == ["dog/2.jpg", "cat/2.jpg"]


@given(PATHS, st.sampled_from(["", "./", "/home/someone/", "D:/old copy/"]), st.sampled_from("/\\"), st.booleans())
def test_lookup_ignores_prefix_separator_and_case(paths, prefix, separator, is_uppercase):
    file_index = FileIndex(paths)
    for path in paths:
        reference = (prefix + path).replace("/", separator)
        assert list(file_index.find_paths(reference.upper() if is_uppercase else reference)) == [path]
