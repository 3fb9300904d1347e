"""Open a shard for Arrow: directly if it is local, and otherwise through the range cache."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from triveni.errors import InputError, TriveniError
from triveni.pipeline import hub
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.content_hash import get_file_version, hash_file
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.shards.sparse_file import SparseFile
from triveni.storage.store import Store

_MAGIC = b"PAR1"
_TRAILER_BYTES = 8  # The footer's length, then the magic.
_BUFFER_BYTES = 1 << 20
_PART_BYTES = 16 << 20
_MAX_GAP_BYTES = 16 * 1024  # Some writers put a chunk's metadata between it and the next.


class ShardFile:
    """An open shard and its parsed footer, `metadata`."""

    def __init__(self, shard: Shard, cache: RangeCache) -> None:
        self.shard, self._cache = shard, cache
        self._local_file = None if shard.is_remote else _open_local_shard(shard, cache)
        self.metadata = self.parse_with_refetch("its Parquet footer", self._read_metadata)

    def close(self) -> None:
        """Close the file, if it is local."""
        if self._local_file:
            self._local_file.close()

    def parse_with_refetch[T](
        self, description: str, read: Callable[[bool], T], refresh: bool = False
    ) -> T:
        """Return `read(refresh)`. If remote bytes fail to parse, retry with `read(True)`.

        Raises:
            InputError: Parsing failed. The message names the part by `description`.
        """
        for refetch in (refresh, True) if self.shard.is_remote else (False,):
            try:
                return read(refetch)
            except (pa.ArrowException, OSError) as error:
                # Arrow reports a corrupt page as an OSError, but one without an errno.
                if isinstance(error, MemoryError | TriveniError) or getattr(error, "errno", None):
                    raise
                reason = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"{self.shard.uri} is damaged or is not Parquet: cannot read {description} ({reason}). "
            "Replace the file, or exclude it from the pattern."
        )

    def open_row_group(
        self, row_group: int, leaf_indices: Sequence[int], refresh: bool
    ) -> pq.ParquetFile:
        """Return a `ParquetFile` that can read the given leaf columns of `row_group`."""

        def fetch_range(start: int, stop: int) -> bytes:
            return _read_cached_range(self.shard, self._cache, start, stop, refresh)

        source = self._local_file or SparseFile(
            self.shard.size, self._get_chunk_ranges(row_group, leaf_indices), fetch_range
        )
        is_buffered = self._local_file or not source.has_single_fetch_ranges
        return pq.ParquetFile(
            source,
            metadata=self.metadata,
            pre_buffer=False,
            buffer_size=_BUFFER_BYTES if is_buffered else 0,
            page_checksum_verification=True,
        )

    def _read_metadata(self, refresh: bool) -> pq.FileMetaData:
        if self._local_file:
            return pq.read_metadata(self._local_file)
        key = _make_cache_key(self.shard, "footer")
        footer = self._cache.get_or_fetch(key, self._download_footer, refresh=refresh)
        return pq.read_metadata(pa.BufferReader(_MAGIC + footer))

    def _download_footer(self) -> bytes:
        end = self.shard.size - _TRAILER_BYTES
        trailer = _download_range(self.shard, end, self.shard.size) if end > 0 else b""
        length = int.from_bytes(trailer[:4], "little")
        if not trailer.endswith(_MAGIC) or not 0 < length < end:
            raise pa.ArrowInvalid("the file has no valid trailer")
        return _download_range(self.shard, end - length, end) + trailer

    def _get_chunk_ranges(
        self, row_group: int, leaf_indices: Sequence[int]
    ) -> list[tuple[int, int]]:
        """Return the byte ranges of the column chunks, with adjacent ranges merged."""
        ranges: list[tuple[int, int]] = []
        for leaf_index in leaf_indices:
            chunk = self.metadata.row_group(row_group).column(leaf_index)
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            stop = start + chunk.total_compressed_size
            if not 0 < start < stop <= self.shard.size:
                raise pa.ArrowInvalid("a column chunk's offset is outside the file")
            if leaf_index - 1 in leaf_indices and 0 <= start - ranges[-1][1] <= _MAX_GAP_BYTES:
                start, _ = ranges.pop()
            ranges.append((start, stop))
        return ranges


def read_remote_file(file: Shard, cache: RangeCache) -> Iterator[bytes]:
    """Yield the content of any remote file in parts, through the cache."""
    for start in range(0, file.size, _PART_BYTES):
        yield _read_cached_range(file, cache, start, min(start + _PART_BYTES, file.size), False)


def _read_cached_range(
    shard: Shard, cache: RangeCache, start: int, stop: int, refresh: bool
) -> bytes:
    download = partial(_download_range, shard, start, stop)
    return cache.get_or_fetch(_make_cache_key(shard, f"{start}-{stop}"), download, refresh=refresh)


def _make_cache_key(shard: Shard, part_name: str) -> str:
    return f"{shard.uri} {shard.content_id} {part_name}"


def _download_range(shard: Shard, start: int, stop: int) -> bytes:
    if shard.is_on_hub:
        return hub.get_hub_client().read_range(hub.HubLocation.from_uri(shard.uri), start, stop)
    try:
        return Store(shard.uri).read_range(start, stop)
    except FileNotFoundError:
        raise TriveniError(
            f"{shard.uri} is missing. Run the command again to recreate it, if a run wrote it."
        ) from None


def _open_local_shard(shard: Shard, cache: RangeCache) -> pa.OSFile:
    """Open and verify a shard. A new version (an edit, or this node's copy) is hashed again."""
    path = Path(shard.uri)
    try:
        size, version = path.stat().st_size, get_file_version(path)
        if size != shard.size:
            change = f"from {shard.size} to {size} bytes"
        elif shard.version in ("", version) or hash_file(path, version, cache) == shard.content_id:
            return pa.OSFile(shard.uri)
        else:
            change = "in content (SHA-256)"
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(
            f"Cannot read {shard.uri}: {error.strerror}. Every node needs the file at that path."
        ) from None
    raise InputError(
        f"{shard.uri} has changed {change} since it was listed. "
        "Restore the file, or start a new run."
    )
