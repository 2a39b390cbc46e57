from striate.data.parsing import pairing


def test_repeated_names_are_paired_with_a_linear_number_of_comparisons(monkeypatch):
    pair_count = 300
    expected = {f"frames/clip{index}/0001.jpg": f"truth/clip{index}/0001.txt" for index in range(pair_count)}
    visited_paths = []
    get_subset = pairing.get_subset
    monkeypatch.setattr(pairing, "get_subset", lambda path: visited_paths.append(path) or get_subset(path))
    assert pairing.pair_files(expected, expected.values()) == (expected, [])
    assert len(visited_paths) < 20 * pair_count


def test_encoded_and_prefixed_file_names_are_paired():
    expected = {"a b.jpg": "a%20b.txt", "c.jpg": "0123abcd-c.txt", "d%20e.jpg": "d%20e.txt"}
    assert pairing.pair_files(expected, expected.values()) == (expected, [])
