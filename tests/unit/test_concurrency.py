import itertools
from contextlib import contextmanager

from hypothesis import given
from hypothesis import strategies as st

from striate.concurrency import PREFETCH_PER_THREAD, map_in_threads, share_between_threads
from striate.logging import log_info, silence_logging


@given(st.lists(st.integers()), st.integers(1, 4))
def test_map_in_threads_equals_map(items, thread_count):
    assert list(map_in_threads(str, items, thread_count)) == list(map(str, items))


def test_map_in_threads_reads_a_bounded_distance_ahead():
    items = itertools.count()
    next(map_in_threads(str, items, thread_count=2))
    assert next(items) == 2 * PREFETCH_PER_THREAD + 1


def test_workers_inherit_silence(capsys):
    with silence_logging():
        list(map_in_threads(log_info, ["hidden"]))
    assert capsys.readouterr().err == ""


def test_shared_setting_is_restored_by_the_last_user():
    events = []

    @share_between_threads
    @contextmanager
    def change_setting():
        events.append("apply")
        yield
        events.append("restore")

    first_use = change_setting()
    first_use.__enter__()
    with change_setting():
        first_use.__exit__(None, None, None)
        events.append("second user works")
    assert events == ["apply", "second user works", "restore"]
