"""Resumable download of an archive into the run's storage, as numbered parts of equal size.

An object store cannot append. Each part is written atomically, so on any store a download resumes
at the first missing part. `receipt.json`, written last, records the verified SHA-256.
"""

import hashlib
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import IO, Any

from triveni.errors import InputError
from triveni.pipeline.archives import remote
from triveni.pipeline.archives.archive import Archive
from triveni.storage.filesystems import PARTIAL_FILE_PATTERN
from triveni.storage.seekable import SeekableReader
from triveni.storage.store import Store

PART_BYTES = 32 << 20
_SOURCE_FILE, _RECEIPT_FILE = "source.json", "receipt.json"


@dataclass(frozen=True)
class ArchiveDownload:
    """The stored parts of one archive, under `archives_directory`."""

    archive: Archive
    archives_directory: Store

    @property
    def directory(self) -> Store:
        return self.archives_directory / "downloads" / self.archive.relative_path

    @property
    def size(self) -> int:
        """The archive's size in bytes, as its server reported it."""
        return int((self.directory / _SOURCE_FILE).read_json()["size"])

    def is_complete(self) -> bool:
        """Return whether a verified download with the expected size and SHA-256 exists."""
        if not (receipt := self.directory / _RECEIPT_FILE).exists():
            return False
        sha256 = receipt.read_json()["sha256"]
        return self.archive.size in (None, self.size) and self.archive.sha256 in (None, sha256)

    def fetch_missing_parts(self) -> None:
        """Resume the download, or restart it if the remote file changed, then verify it."""
        version = remote.fetch_remote_version(self.archive)
        source, expected = (
            self.directory / _SOURCE_FILE,
            asdict(version) | {"part_bytes": PART_BYTES},
        )
        if not source.exists() or source.read_json() != expected:
            self._delete_download()
            source.write_json(expected)
        remove_partial_files(self.directory)
        present = set(self.directory.list_children())
        index = next(i for i in itertools.count() if _format_part_name(i) not in present)
        buffer = bytearray()
        for chunk in remote.stream_archive_bytes(self.archive, version, index * PART_BYTES):
            buffer += chunk
            while len(buffer) >= PART_BYTES:
                (self.directory / _format_part_name(index)).write_bytes(bytes(buffer[:PART_BYTES]))
                del buffer[:PART_BYTES]
                index += 1
        if buffer:
            (self.directory / _format_part_name(index)).write_bytes(bytes(buffer))
        self._verify_checksum()

    @contextmanager
    def open(self) -> Iterator["io.BufferedReader[_PartsReader]"]:
        """Open the concatenated parts as one seekable file."""
        source = (self.directory / _SOURCE_FILE).read_json()
        parts = _PartsReader(self.directory, source["size"], source["part_bytes"])
        with io.BufferedReader(parts) as file:
            yield file

    def _verify_checksum(self) -> None:
        with self.open() as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        if self.archive.sha256 not in (None, sha256):
            self._delete_download()
            raise InputError(
                f"{self.archive} has the SHA-256 {sha256}, not the expected {self.archive.sha256}. "
                f"Run the command again to repeat the download. {remote.REPLACED_FILE_REMEDY}"
            )
        (self.directory / _RECEIPT_FILE).write_json({"sha256": sha256})

    def _delete_download(self) -> None:
        """Delete the metadata first, so that an interruption leaves none for missing parts."""
        for path in (self.directory / _RECEIPT_FILE, self.directory / _SOURCE_FILE, self.directory):
            path.remove_path()


def remove_partial_files(directory: Store) -> None:
    """Delete the temporary files that a killed writer left in `directory`."""
    for name in directory.list_children():
        if PARTIAL_FILE_PATTERN.search(name):
            (directory / name).remove_path()


def _format_part_name(index: int) -> str:
    return f"{index:06d}.part"


class _PartsReader(SeekableReader):
    """Reads the part files in `directory` as one file."""

    def __init__(self, directory: Store, size: int, part_bytes: int) -> None:
        super().__init__(size)
        self._directory, self._part_bytes, self._index = directory, part_bytes, -1
        self._file: IO[bytes] = io.BytesIO()

    def readinto(self, buffer: Any) -> int:
        if self.position >= self.size:
            return 0
        index, offset = divmod(self.position, self._part_bytes)
        if index != self._index:
            self._file.close()
            self._file, self._index = (self._directory / _format_part_name(index)).open(), index
        self._file.seek(offset)
        data = self._file.read(min(len(buffer), self._part_bytes - offset))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
