"""Random access to decoded rows by stream position, with bounded read-ahead."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from triveni.pipeline.shards.rows import DecodedRow, DroppedRow

PackLayout = list[tuple[Any, int]]
"""For each clip of a pack, the handle to its block's clips and its index in them."""


class LoaderWorkers(Protocol):
    """The backend that reads and decodes. Its handles are opaque to callers."""

    def request_block(self, stream_name: str, start: int, row_count: int) -> tuple[Any, Any]:
        """Start reading and decoding a block, and return handles to its rows and its clips."""

    def wait_for_rows(self, request: Any) -> list[DecodedRow | DroppedRow]:
        """Block until the rows of a handle from `request_block` are decoded, and return them."""


class RowPosition(NamedTuple):
    """An index into a stream's infinite sequence of rows."""

    stream: str
    position: int


class StreamPrefetcher:
    """Requests and caches blocks. `block_rows` affects only parallelism, never row order."""

    def __init__(self, workers: LoaderWorkers, block_rows: int) -> None:
        self._workers = workers
        self._block_rows = block_rows
        self._requested: dict[tuple[str, int], tuple[Any, Any]] = {}
        self._decoded: dict[tuple[str, int], list[DecodedRow | DroppedRow]] = {}

    def get_row(self, row_position: RowPosition) -> DecodedRow | DroppedRow:
        """Return a row, blocking until its block is decoded."""
        block = self._get_block_key(row_position)
        if block not in self._decoded:
            self._decoded[block] = self._workers.wait_for_rows(self._request_block(block)[0])
        return self._decoded[block][row_position.position % self._block_rows]

    def locate_clips(self, rows: Iterable[tuple[RowPosition, DecodedRow]]) -> PackLayout:
        """Return the layout of a pack of `rows`."""
        return [(self._request_block(self._get_block_key(p))[1], row.clip_index) for p, row in rows]

    def list_pending_blocks(self) -> list[Any]:
        """Return a handle to the clips of each requested block whose rows have not been read."""
        return [clips for key, (_, clips) in self._requested.items() if key not in self._decoded]

    def retain_blocks(
        self, row_positions: Iterable[RowPosition], read_ahead_ranges: Mapping[str, range]
    ) -> None:
        """Request the blocks that cover the given rows and ranges, and release all others."""
        retained = dict.fromkeys(sorted(map(self._get_block_key, row_positions)))
        size = self._block_rows
        for stream, span in read_ahead_ranges.items():
            blocks = range(span.start // size, -(-span.stop // size))
            retained |= dict.fromkeys((stream, block) for block in blocks)
        self._requested = {block: self._request_block(block) for block in retained}
        self._decoded = {block: rows for block, rows in self._decoded.items() if block in retained}

    def _get_block_key(self, position: RowPosition) -> tuple[str, int]:
        return position.stream, position.position // self._block_rows

    def _request_block(self, block: tuple[str, int]) -> tuple[Any, Any]:
        if block not in self._requested:
            stream, index = block
            size = self._block_rows
            self._requested[block] = self._workers.request_block(stream, index * size, size)
        return self._requested[block]
