"""Threads, CPU counts, and process-wide settings that several threads need at the same time."""

import contextvars
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager

PREFETCH_PER_THREAD = 3


@functools.cache
def get_cpu_count() -> int:
    """Return the cores for this process: within a container's quota, and divided among `torchrun`'s local workers."""
    import joblib

    local_world_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, joblib.cpu_count() // local_world_size)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Apply `function` to each item on a thread pool, and yield the results in input order.

    At most `PREFETCH_PER_THREAD` items per thread are read ahead, so memory is constant for any length of `items`.
    Workers inherit the caller's context variables.

    Args:
        function: Called once per item. Its exception is raised when that item's result is due.
        items: Consumed lazily.
        thread_count: Defaults to `get_cpu_count()`.
    """
    thread_count = thread_count or get_cpu_count()
    pending: deque[Future[Result]] = deque()
    executor = ThreadPoolExecutor(thread_count)
    try:
        for item in items:
            pending.append(executor.submit(contextvars.copy_context().run, function, item))
            if len(pending) > PREFETCH_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def share_between_threads(
    create_context: Callable[[], AbstractContextManager[object]],
) -> Callable[[], AbstractContextManager[None]]:
    """Decorate a context manager that changes a process-wide setting, so that its uses may overlap.

    The first entry applies the setting and the last exit restores it. Without the reference count, a thread that
    entered second would save the changed value, and restore that if it exits last.
    """
    lock = threading.Lock()
    stack = ExitStack()
    user_count = 0

    @contextmanager
    @functools.wraps(create_context)
    def enter_shared_context() -> Iterator[None]:
        nonlocal user_count
        with lock:
            if user_count == 0:
                stack.enter_context(create_context())
            user_count += 1
        try:
            yield
        finally:
            with lock:
                user_count -= 1
                if user_count == 0:
                    stack.close()

    return enter_shared_context


@share_between_threads
def limit_blas_threads() -> AbstractContextManager[object]:
    """Run BLAS on one thread. Its idle workers spin after each small product, on cores that a thread pool needs."""
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1, "blas")
