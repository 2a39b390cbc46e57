"""How many faulty annotations a data set may have before its reading is refused."""

MAX_FAULTY_FRACTION = 1 / 3
MAX_TOLERATED_FAULT_COUNT = 2  # in a set so small that this exceeds the fraction


def is_excessive(fault_count: int, total_count: int) -> bool:
    """Return whether so many items are faulty that the reading itself is probably wrong."""
    return fault_count == total_count > 0 or fault_count > max(
        MAX_TOLERATED_FAULT_COUNT, MAX_FAULTY_FRACTION * total_count
    )
