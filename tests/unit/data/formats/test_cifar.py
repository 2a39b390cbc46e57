from striate.data.loading import load_dataset


def test_batch_is_read_with_class_names(tmp_path):
    (tmp_path / "data_batch_1.bin").write_bytes(bytes([1] + [10] * 1024 + [20] * 1024 + [30] * 1024))
    (tmp_path / "batches.meta.txt").write_text("plane\ncar\n\n")
    (sample,) = load_dataset(tmp_path).samples
    assert sample.labels == ("car",)
    assert sample.source[5, 9].tolist() == [10, 20, 30]
