import pytest


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """An empty cache for one test. The directory does not exist yet."""
    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"
