"""An array whose memory is taken when it is written and can be handed back from the front."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

_RELEASE_STEP = 1 << 18
_HUGE_FROM = 1 << 22


class Pages:
    """A sliding or growing NumPy array needs its size twice over while it is copied; this does not."""

    def __init__(self, code: str, capacity: int, searched: bool = False) -> None:
        """An array that is `searched` at random asks for huge pages, which waste up to 2 MB."""
        self._width = np.dtype(code).itemsize
        self._map = mmap.mmap(-1, capacity * self._width, access=mmap.ACCESS_COPY)
        if searched and len(self._map) >= _HUGE_FROM and hasattr(mmap, "MADV_HUGEPAGE"):
            with suppress(OSError):  # The kernel may be built without huge pages.
                self._map.madvise(mmap.MADV_HUGEPAGE)
        self._released = 0
        self.array: NDArray[Any] = np.frombuffer(self._map, code)
        self.items = self.array.data
        """The same memory, several times quicker for one item at a time."""

    def release_before(self, position: int) -> None:
        end = position * self._width // _RELEASE_STEP * _RELEASE_STEP
        if end > self._released and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED, self._released, end - self._released)
            self._released = end
