"""Content hashes of shards that are not on the Hub, cached by size and modification time."""

import functools
import hashlib
import os
import time
from pathlib import Path
from typing import IO

from triveni.errors import InputError
from triveni.pipeline.shards.cache import RangeCache

_TAIL_BYTES = 256 * 1024
_SAMPLE_BYTES = 4096
_SAMPLE_COUNT = 16
_FINE_TIMESTAMP_RESOLUTION_S, _COARSE_TIMESTAMP_RESOLUTION_S = 0.02, 2


def get_file_version(path: Path) -> str:
    """Return "size:mtime:ctime". The ctime reveals an edit that keeps the mtime, as in `cp -p`."""
    stat = path.stat()
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


@functools.cache
def hash_file(path: Path, version: str, cache: RangeCache | None) -> str:
    """Return the hex SHA-256 of the file, which is read only once for each `version`.

    Raises:
        InputError: The file's version differs from `version` after it was read.
    """

    def compute_hash() -> bytes:
        _wait_for_timestamp_tick(path)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
        if get_file_version(path) != version:
            raise InputError(
                f"{path} was modified while it was being read. Wait until it is complete, then "
                "run the command again."
            )
        return digest

    if cache:
        return cache.get_or_fetch(f"sha256 {path.as_uri()} {version}", compute_hash).hex()
    return compute_hash().hex()


def _wait_for_timestamp_tick(path: Path) -> None:
    """Sleep until the timestamp resolution has elapsed, so that a new write changes the ctime."""
    ctime_ns = path.stat().st_ctime_ns
    is_fine = ctime_ns % 10**9
    resolution_s = _FINE_TIMESTAMP_RESOLUTION_S if is_fine else _COARSE_TIMESTAMP_RESOLUTION_S
    age_s = max(time.time_ns() - ctime_ns, 0) / 1e9
    time.sleep(max(resolution_s - age_s, 0))


def hash_sampled_ranges(file: IO[bytes]) -> str:
    """Hash evenly spaced ranges and the tail of `file`: the content id of prep format 1."""
    size = file.seek(0, os.SEEK_END)
    digest = hashlib.sha256(size.to_bytes(8))
    for sample in range(_SAMPLE_COUNT):
        file.seek(size * sample // _SAMPLE_COUNT)
        digest.update(file.read(_SAMPLE_BYTES))
    file.seek(max(size - _TAIL_BYTES, 0))
    digest.update(file.read())
    return digest.hexdigest()
