"""A bound on how often the store, which picks key ids, can make a provider look for one."""

import time


class Budget:
    """Allows `burst` uses at once, and `per_second` after that. The caller holds a lock."""

    def __init__(self, burst: int, per_second: float) -> None:
        self._cost = 1 / per_second
        self._credit = (burst - 1) * self._cost
        self._paid_off_at = time.monotonic()

    def delay(self) -> float:
        """Return the seconds until the next use is allowed."""
        return max(0.0, self._paid_off_at - self._credit - time.monotonic())

    def spend(self) -> None:
        self._paid_off_at = max(self._paid_off_at, time.monotonic()) + self._cost
