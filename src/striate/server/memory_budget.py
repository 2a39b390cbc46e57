"""Admission of concurrent requests against one memory budget."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field


@dataclass
class _Pool:
    capacity_bytes: int
    used_bytes: int = 0


@dataclass(eq=False)
class _Reservation:
    byte_count: int
    pool: _Pool | None = None
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class MemoryBudget:
    """Admits requests in order of arrival while their estimated memory fits. Use it from one event loop.

    The budget has a general pool, and a reserve that a request uses only if it would otherwise wait. Within each pool
    no request overtakes another, so a large one cannot starve; and through the reserve, small ones pass it while it
    waits or runs. A request larger than the general pool takes all of that pool.

    Args:
        capacity_bytes: The whole budget.
        reserve_bytes: The part of it that is kept for requests of at most this size.
    """

    def __init__(self, capacity_bytes: int, reserve_bytes: int) -> None:
        self._general_pool = _Pool(capacity_bytes - reserve_bytes)
        self._reserve_pool = _Pool(reserve_bytes)
        self._queue: list[_Reservation] = []

    @asynccontextmanager
    async def allocate(self, byte_count: int) -> AsyncIterator[None]:
        """Wait until `byte_count` bytes are available, and hold them for the duration of the block."""
        reservation = _Reservation(min(byte_count, self._general_pool.capacity_bytes))
        self._queue.append(reservation)
        self._admit_waiting()
        try:
            await reservation.admitted.wait()
            yield
        finally:
            if reservation.pool is None:
                self._queue.remove(reservation)
            else:
                reservation.pool.used_bytes -= reservation.byte_count
            self._admit_waiting()

    def _admit_waiting(self) -> None:
        for pool in (self._general_pool, self._reserve_pool):
            for reservation in [entry for entry in self._queue if entry.byte_count <= pool.capacity_bytes]:
                if pool.used_bytes + reservation.byte_count > pool.capacity_bytes:
                    break
                pool.used_bytes += reservation.byte_count
                self._queue.remove(reservation)
                reservation.pool = pool
                reservation.admitted.set()
