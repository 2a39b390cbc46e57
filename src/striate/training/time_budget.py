"""Durations and wall-clock budgets."""

import math
import re
import time
from dataclasses import dataclass, field

from striate.distributed import broadcast_from_rank_zero
from striate.errors import InvalidParameterError, format_parameter

_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1}
# An amount and its unit. Only the last amount may omit the unit, which then is seconds.
_DURATION_TERM = r"(\d+(?:\.\d+)?)(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?|$)"


def parse_duration(value: str | float) -> float:
    """Return the seconds in a duration such as `90s`, `10m`, `1h30m` or `2 min`, or in a bare number of seconds.

    Raises:
        InvalidParameterError: `value` is malformed or not positive.
    """
    text = str(value).lower().replace(" ", "")
    terms = re.findall(_DURATION_TERM, text)
    seconds = sum(float(amount) * _SECONDS_PER_UNIT[unit[:1] or "s"] for amount, unit in terms)
    if not re.fullmatch(f"(?:{_DURATION_TERM})+", text) or seconds == 0:
        raise InvalidParameterError(
            f"{format_parameter('time')} must be a positive duration such as 90s, 10m or 1h, got {value!r}."
        )
    return seconds


@dataclass(frozen=True)
class TimeBudget:
    """A limit of `seconds` from `start_time`, which is a reading of `time.monotonic`."""

    seconds: float = math.inf
    start_time: float = field(default_factory=time.monotonic)

    @property
    def is_limited(self) -> bool:
        """Whether there is a deadline."""
        return self.seconds < math.inf

    def get_elapsed_seconds(self) -> float:
        """Return the seconds since `start_time` on this process's clock."""
        return time.monotonic() - self.start_time

    def get_remaining_seconds(self) -> float:
        """Return the seconds until the deadline: negative after it, and infinite without one.

        This is a collective operation. Every rank must call it and gets rank 0's value, so all take the same branch.
        """
        return broadcast_from_rank_zero(self.seconds - self.get_elapsed_seconds())
