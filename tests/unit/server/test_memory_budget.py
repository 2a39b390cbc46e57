import asyncio

from hypothesis import given
from hypothesis import strategies as st

from striate.server.memory_budget import MemoryBudget
from tests.support.server import run_coroutine


def simulate(byte_counts, cancelled_indices=()):
    """Submit requests to a budget of 100 with a reserve of 20, cancel some, and return the indices that are running."""

    async def run_simulation():
        budget = MemoryBudget(100, 20)
        running_indices = set()

        async def hold_memory(index):
            async with budget.allocate(byte_counts[index]):
                running_indices.add(index)
                await asyncio.Event().wait()

        tasks = [asyncio.create_task(hold_memory(index)) for index in range(len(byte_counts))]
        await asyncio.sleep(0)
        for index in cancelled_indices:
            tasks[index].cancel()
            await asyncio.wait([tasks[index]])
        return running_indices - set(cancelled_indices)

    return run_coroutine(run_simulation())


def test_requests_that_fit_run_concurrently():
    assert simulate([30, 30, 20, 20]) == {0, 1, 2, 3}


def test_large_request_waits_for_memory():
    assert simulate([50, 50]) == {0}


def test_small_requests_pass_a_waiting_large_one_only_through_the_reserve():
    assert simulate([50, 50, 10, 10, 10]) == {0, 2, 3}


def test_large_request_is_not_starved_by_later_ones():
    assert simulate([30, 80, 30, 30], cancelled_indices=[0]) == {1}


def test_request_above_the_budget_runs_beside_small_ones_only():
    assert simulate([500, 30, 10]) == {0, 2}


def test_cancelled_request_leaves_the_queue():
    assert simulate([30, 80, 30], cancelled_indices=[1]) == {0, 2}


@given(st.lists(st.integers(1, 80), min_size=1, max_size=12), st.integers(0, 11))
def test_admitted_memory_is_within_the_budget(byte_counts, finished_count):
    running_indices = simulate(byte_counts, range(min(finished_count, len(byte_counts))))
    assert sum(byte_counts[index] for index in running_indices) <= 100
