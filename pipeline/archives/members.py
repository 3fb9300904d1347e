"""Read the regular files of a tar, gzipped tar or zip archive into memory, one at a time.

Nothing is extracted to disk. Member names are only compared and links are skipped, so an archive
can neither write to an arbitrary path nor read a local file.
"""

import gzip
import io
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import Any

from triveni.errors import InputError
from triveni.pipeline.archives.download import ArchiveDownload

MAX_COMPRESSION_RATIO = 20  # Speech compresses about twofold at best, and its transcripts tenfold.
MAX_MEMBER_BYTES = 256 << 20
_RATIO_EXEMPT_BYTES = 1 << 20  # A tiny tar is mostly padding, which compresses without limit.
_ZIP_ENCRYPTED = 1

MemberFilter = Callable[[PurePosixPath], bool]
MemberIterator = Iterator[tuple[PurePosixPath, bytes]]


class _UnsafeArchiveError(Exception):
    """An archive exceeds a limit. The message is a predicate that follows the archive's URL."""


_CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    FileNotFoundError,
    NotImplementedError,
    RecursionError,
    ValueError,
)


def get_max_uncompressed_bytes(download: ArchiveDownload) -> int:
    """Return the uncompressed size above which the archive counts as a decompression bomb."""
    return MAX_COMPRESSION_RATIO * download.size + _RATIO_EXEMPT_BYTES


def read_members(download: ArchiveDownload, member_filter: MemberFilter) -> MemberIterator:
    """Yield the path and content of each regular file that passes `member_filter`.

    Raises:
        InputError: The archive is corrupt, or exceeds a size limit.
    """
    max_bytes = get_max_uncompressed_bytes(download)
    try:
        with download.open() as file:
            magic = file.read(4)
            file.seek(0)
            if magic == b"PK\x03\x04":
                yield from _read_zip_members(
                    _BoundedReader(file, max_bytes), member_filter, max_bytes
                )
            elif magic.startswith(b"\x1f\x8b"):
                stream = _BoundedReader(gzip.GzipFile(fileobj=file), max_bytes)
                yield from _read_tar_members(stream, member_filter, max_bytes)
                while stream.read(1 << 20):  # gzip verifies its checksum only at end of file.
                    pass
            else:
                yield from _read_tar_members(
                    _BoundedReader(file, max_bytes), member_filter, max_bytes
                )
    except _UnsafeArchiveError as error:
        raise InputError(
            f"{download.archive} {error}, unlike the published corpus. "
            f"Check its origin, then delete {download.directory}."
        ) from None
    except _CORRUPTION_ERRORS as error:
        raise InputError(
            f"{download.archive} is damaged, or not an archive ({error}). "
            f"Delete {download.directory} to download it again."
        ) from None


def _read_tar_members(file: Any, member_filter: MemberFilter, max_bytes: int) -> MemberIterator:
    total_bytes = 0
    with tarfile.open(fileobj=file, mode="r:") as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            if member.size < 0:
                raise ValueError("a member of negative size")
            _check_total_size(total_bytes := total_bytes + member.size, max_bytes)
            if member.isreg() and member_filter(name := PurePosixPath(member.name)):
                _check_member_size(member.size)
                if content := tar.extractfile(member):
                    yield name, content.read()


def _read_zip_members(file: Any, member_filter: MemberFilter, max_bytes: int) -> MemberIterator:
    with zipfile.ZipFile(file) as archive:
        _check_total_size(sum(member.file_size for member in archive.infolist()), max_bytes)
        for member in archive.infolist():
            is_directory = member.filename.endswith("/")  # `is_dir` fails on an empty name.
            is_regular = not is_directory and not stat.S_ISLNK(member.external_attr >> 16)
            if is_regular and member_filter(name := PurePosixPath(member.filename)):
                _check_member_size(member.file_size)
                # zipfile expands the other methods with no bound on memory.
                is_supported = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if member.flag_bits & _ZIP_ENCRYPTED or not is_supported:
                    raise _UnsafeArchiveError("is encrypted, or not compressed with deflate")
                with archive.open(member) as content:
                    yield name, content.read(member.file_size + 1)


def _check_total_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise _UnsafeArchiveError(f"expands to more than {MAX_COMPRESSION_RATIO} times its size")


def _check_member_size(size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        raise _UnsafeArchiveError(f"has a member of more than {MAX_MEMBER_BYTES:,} bytes")


class _BoundedReader:
    """Applies the size limits to header reads, whose lengths tarfile and zipfile do not check."""

    def __init__(self, file: io.BufferedIOBase, max_bytes: int) -> None:
        self._file, self._max_bytes = file, max_bytes
        self.tell, self.seekable = file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        _check_member_size(size)
        data = self._file.read(MAX_MEMBER_BYTES if size < 0 else size)
        _check_total_size(self.tell(), self._max_bytes)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        _check_total_size(offset, self._max_bytes)
        return self._file.seek(offset, whence)
