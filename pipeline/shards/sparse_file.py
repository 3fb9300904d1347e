"""A file object that fetches only selected byte ranges of a remote file."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from triveni.storage.seekable import SeekableReader

MAX_FETCH_BYTES = 128 << 20


class SparseFile(SeekableReader):
    """Buffers one part, of up to `MAX_FETCH_BYTES`, for each range. Most ranges are one part."""

    def __init__(
        self, size: int, ranges: Sequence[tuple[int, int]], fetch_range: Callable[[int, int], bytes]
    ) -> None:
        super().__init__(size)
        self._ranges, self._fetch_range = ranges, fetch_range
        self._buffers: dict[int, tuple[int, bytes]] = {}
        self.has_single_fetch_ranges = all(end - start <= MAX_FETCH_BYTES for start, end in ranges)

    def read(self, size: int = -1) -> bytes:
        return self.read_buffer(size).to_pybytes()

    def read_buffer(self, size: int) -> pa.Buffer:
        """Read without copying where possible. Arrow calls this in preference to `read`."""
        start, stop = max(
            byte_range for byte_range in self._ranges if byte_range[0] <= self.position
        )
        end, parts = min(self.position + size, stop), []
        while self.position < end:
            offset = (self.position - start) % MAX_FETCH_BYTES
            data = self._get_part(start, self.position - offset, stop)
            parts.append(memoryview(data)[offset : offset + end - self.position])
            if not parts[-1]:
                break
            self.position += len(parts[-1])
        return pa.py_buffer(parts[0] if len(parts) == 1 else b"".join(parts))

    def _get_part(self, range_start: int, part_start: int, range_stop: int) -> bytes:
        if range_start not in self._buffers or self._buffers[range_start][0] != part_start:
            part_stop = min(part_start + MAX_FETCH_BYTES, range_stop)
            self._buffers[range_start] = part_start, self._fetch_range(part_start, part_stop)
        return self._buffers[range_start][1]
