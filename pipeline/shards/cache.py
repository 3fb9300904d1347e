"""An LRU disk cache of downloaded byte ranges, with one size limit for all processes of a node.

An entry is a checksum followed by the data. A corrupt or partly written entry fails its checksum
and counts as a miss, so hits take no lock and writes need no temporary file.
"""

import hashlib
import os
import shutil
import time
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from triveni.errors import TriveniError
from triveni.storage.filesystems import NOT_FOUND_ERRORS, expand_home, translate_storage_errors

_BLOCK_BYTES = 4096
_CHECKSUM_BYTES = 4
_DOWNLOAD_LOCK_COUNT = 1024
_ENTRY_GLOB = "[0-9a-f]" * 32 + ".range"
_LOW_WATERMARK = 0.9

_traffic_counters: Counter[str] = Counter()


def pop_traffic_counters() -> Counter[str]:
    """Return and reset this process's `downloaded_bytes` and `cached_bytes` counters."""
    counters = _traffic_counters.copy()
    _traffic_counters.clear()
    return counters


@dataclass(frozen=True, slots=True)
class RangeCache:
    """A cache in `configured_path` of at most `limit_bytes`, safe across threads and processes."""

    configured_path: Path
    limit_bytes: int

    @property
    def directory(self) -> Path:
        """`configured_path`, with `~` expanded on the calling node."""
        return expand_home(self.configured_path)

    def get_or_fetch(self, key: str, fetch: Callable[[], bytes], *, refresh: bool = False) -> bytes:
        """Return the bytes cached under `key`, calling `fetch` on a miss or if `refresh` is set.

        Among concurrent callers that miss, only one calls `fetch`.
        """
        digest = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
        entry = self.directory / f"{digest}.range"
        if not refresh and (data := _read_entry(entry)) is not None:
            return data
        with self._create_lock(f"download-{int(digest, 16) % _DOWNLOAD_LOCK_COUNT}"):
            if refresh or (data := _read_entry(entry)) is None:
                data = fetch()
                _traffic_counters["downloaded_bytes"] += len(data)
                self._write_entry(entry, data)
            return data

    def measure_capacity_bytes(self) -> int:
        """Return the size of the entries plus the free space on the cache's disk."""
        with self._create_lock("space"):
            used_bytes = sum(entry.stat().st_size for entry in self.directory.glob(_ENTRY_GLOB))
        return used_bytes + shutil.disk_usage(self.directory).free

    def _create_lock(self, name: str) -> FileLock:
        with translate_storage_errors("write", str(self.directory)):
            (lock_directory := self.directory / "range-locks").mkdir(parents=True, exist_ok=True)
        return FileLock(lock_directory / f"{name}.lock", poll_interval=0.01)

    def _write_entry(self, entry: Path, data: bytes) -> None:
        checksum = _compute_checksum(entry, data)
        try:
            with self._create_lock("space"):
                entry.unlink(missing_ok=True)
                if self._reserve_space(_round_to_blocks(len(checksum) + len(data))):
                    with entry.open("wb") as file:
                        file.writelines((checksum, data))
                    _touch_entry(entry)
        except OSError as error:
            raise TriveniError(
                f"Cannot write to the cache in {self.directory}: {error.strerror}. "
                "Free some space there, lower host.cache_gb, or change host.cache_dir."
            ) from error

    def _reserve_space(self, needed_bytes: int) -> bool:
        """Evict entries until `needed_bytes` fit. Return False if they exceed the limit."""
        capacity_bytes = self.limit_bytes - _BLOCK_BYTES  # The usage file occupies one block.
        if needed_bytes > capacity_bytes:
            return False
        # The usage file lets most writes skip a directory scan. It is updated before the write, so
        # a crash can only leave it too high, which the next scan corrects.
        usage_file = self.directory / "range-ledger"
        try:
            used_bytes = int(usage_file.read_bytes())
        except (FileNotFoundError, ValueError):
            used_bytes = capacity_bytes
        if used_bytes + needed_bytes > capacity_bytes:
            used_bytes = self._evict_entries(capacity_bytes - needed_bytes)
        usage_file.write_text(str(used_bytes + needed_bytes))
        return True

    def _evict_entries(self, allowed_bytes: int) -> int:
        """Evict in LRU order if usage exceeds `allowed_bytes`, and return the remaining usage."""
        stats = {entry: entry.stat() for entry in self.directory.glob(_ENTRY_GLOB)}
        used_bytes = sum(_round_to_blocks(stat.st_size) for stat in stats.values())
        if used_bytes > allowed_bytes:
            for entry in sorted(stats, key=lambda entry: stats[entry].st_mtime_ns):
                entry.unlink()
                used_bytes -= _round_to_blocks(stats[entry].st_size)
                if used_bytes <= allowed_bytes * _LOW_WATERMARK:
                    break
        return used_bytes


def _read_entry(entry: Path) -> bytes | None:
    try:
        with entry.open("rb", buffering=0) as file:
            checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
    except NOT_FOUND_ERRORS:
        return None
    if checksum != _compute_checksum(entry, data):
        return None
    _touch_entry(entry)
    _traffic_counters["cached_bytes"] += len(data)
    return data


def _touch_entry(entry: Path) -> None:
    now_ns = time.time_ns()  # The file system's clock is too coarse to order rapid accesses.
    with suppress(FileNotFoundError):
        os.utime(entry, ns=(now_ns, now_ns))


def _compute_checksum(entry: Path, data: bytes) -> bytes:
    return zlib.crc32(data, zlib.crc32(entry.name.encode())).to_bytes(_CHECKSUM_BYTES)


def _round_to_blocks(num_bytes: int) -> int:
    return -(-num_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
