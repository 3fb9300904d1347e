"""Adapters that give `Store` one interface to fsspec file systems, and error translation."""

import contextlib
import errno
import itertools
import os
import re
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, cast

import fsspec

from triveni.errors import InputError, TriveniError
from triveni.storage.seekable import SeekableReader

PARTIAL_FILE_PATTERN = re.compile(r"\.[0-9a-f]+\.partial$")
NOT_FOUND_ERRORS = (FileNotFoundError, NotADirectoryError)
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
DISK_FULL_REMEDY = "Free some space there, then run the command again."

_READ_AHEAD_BYTES = 2 << 20
_UPLOAD_PART_BYTES = 16 << 20
_PARALLEL_DELETES = 16
_CLIENT_LIBRARIES = ("aiobotocore", "aiohttp", "botocore", "fsspec", "gcsfs", "google")
_GCS_OBJECT_COLLECTION = re.compile(r"(^|/storage/v1/)b/[^/]+/o($|\?(?!.*upload_id=))")
_CREDENTIALS_REMEDY = (
    "Give every node credentials that may use the bucket: AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY, GOOGLE_APPLICATION_CREDENTIALS, or the machine's role."
)


class StoreError(TriveniError, OSError):
    """A storage operation failed. This implies nothing about the stored data."""

    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.strerror = message.removesuffix(".")  # A handler of OSError may print it.


class DiskFullError(StoreError):
    """The disk or the quota is full."""


class StoreAccessError(StoreError, InputError):
    """The URL, the credentials or the permissions are invalid."""


def reject_url_credentials(url: str) -> None:
    """Reject a URL with user info or a query, because URLs appear in logs and in stored files."""
    if match := re.match(r"(\w+://)([^/]*@|[^/]*:.*@|.*\?.*=)", url):
        raise StoreAccessError(
            f"Write the URL as {match[1]}bucket/prefix, with no key or query. {_CREDENTIALS_REMEDY}"
        )


def expand_home(path: str | Path) -> Path:
    """Expand a leading `~` or `~user`, and raise `InputError` if the user is unknown."""
    try:
        return Path(path).expanduser()
    except RuntimeError:
        remedy = "For a path in your home directory, start it with ~/."
        raise InputError(f"{path} names an unknown user. {remedy}") from None


def resolve_filesystem(url: str) -> tuple["FileSystemAdapter", str]:
    """Return the adapter for the protocol of `url`, and the path within its file system."""
    protocol = url.partition("://")[0] if "://" in url else "file"
    # Otherwise a large read is split into requests, which may see two versions of the object.
    options = {"max_concurrency": 1} if protocol == "s3" else {}
    try:
        fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        remedy = f"Run `pip install 'triveni[{protocol}]'`" if protocol in ("s3", "gs") else error
        raise StoreAccessError(f"{url} needs a library that is not installed. {remedy}.") from None
    except ValueError:
        raise StoreAccessError(
            f"Cannot use {url}. Give a path, or an s3:// or gs:// URL."
        ) from None
    # `url_to_fs` would parse a name that contains "::" as a chain of file systems.
    fs = fsspec.filesystem(protocol, use_listings_cache=False, **options)
    remote_class = ObjectStoreAdapter if fs.async_impl else FileSystemAdapter
    adapter_class = LocalDiskAdapter if "file" in fs.protocol else remote_class
    return adapter_class(fs), fs._strip_protocol(url)


@contextlib.contextmanager
def translate_storage_errors(operation: str, url: str) -> Iterator[None]:
    """Convert OS and client library errors to a `StoreError` that names the cause and remedy.

    Args:
        operation: The verb for the message. Unless it is "write", `NOT_FOUND_ERRORS` propagate
            unchanged, for the caller to handle.
        url: The path or URL that the block accesses.
    """
    try:
        yield
    except TriveniError:
        raise
    except Exception as error:
        if url.startswith(("gs://", "gcs://")):
            error = _translate_gcs_error(error)
        if not (isinstance(error, OSError) or type(error).__module__.startswith(_CLIENT_LIBRARIES)):
            raise
        cause = re.sub(r"//[^/\s]*@", "//", getattr(error, "strerror", None) or str(error))
        problem = f"Cannot {operation} {url}: {cause.rstrip('.') or type(error).__name__}."
        if re.search("bucket (does not exist|name|is not valid)", cause):
            raise StoreAccessError(f"{problem} Check the bucket's name, or create it.") from None
        if isinstance(error, NOT_FOUND_ERRORS) and operation != "write":
            raise
        raise _make_store_error(error, problem, is_remote="://" in url) from None


def _translate_gcs_error(error: Exception) -> Exception:
    """Map a gcsfs exception to the built-in exception that describes its cause.

    gcsfs raises `OSError` for HTTP 403 and `ValueError` for 400, and discards the body of a 404.
    The error has the request's path: a 404 on the bucket's object collection, in a listing or an
    upload, means that the bucket is missing.
    """
    message = " ".join(str(error).split())
    if isinstance(error, OSError) and message.startswith("Forbidden"):
        return PermissionError(message)
    if isinstance(error, FileNotFoundError) and _GCS_OBJECT_COLLECTION.search(message):
        return OSError("the bucket does not exist")
    if isinstance(error, ValueError) and message.startswith("Bad Request"):
        return OSError(message)
    return error


def _make_store_error(error: Exception, problem: str, *, is_remote: bool) -> StoreError:
    if (error_number := getattr(error, "errno", None)) in DISK_FULL_ERRNOS:
        return DiskFullError(f"{problem} {DISK_FULL_REMEDY}")
    if error_number == errno.ENAMETOOLONG:
        return StoreAccessError(f"{problem} Use a shorter name.")
    is_denied = isinstance(error, PermissionError) or getattr(error, "code", None) in (401, 403)
    if is_remote and (is_denied or "Credential" in type(error).__name__):
        return StoreAccessError(f"{problem} {_CREDENTIALS_REMEDY}")
    if is_denied or isinstance(error, FileExistsError | IsADirectoryError | NotADirectoryError):
        return StoreAccessError(f"{problem} Check the path and its permissions.")
    return StoreError(f"{problem} Check that this node can reach it, then run the command again.")


class FileSystemAdapter:
    """The adapter for a generic fsspec file system that supports renaming."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    def open(self, path: str) -> IO[bytes]:
        """Open `path` for binary reading."""
        return self.fs.open(path, "rb")

    @contextlib.contextmanager
    def open_atomic_writer(self, path: str) -> Iterator[IO[bytes]]:
        """Write to a temporary file, and rename it to `path` if the block succeeds."""
        directory = path.rpartition("/")[0]
        # Not `path` with a suffix, which could exceed the maximum length of a file name.
        partial_path = f"{directory}/.{uuid.uuid4().hex}.partial"
        self.fs.makedirs(directory, exist_ok=True)
        try:
            with self.fs.open(partial_path, "wb") as file:
                yield file
                self._flush_file(file)
            self._replace_file(partial_path, path)
        except BaseException:
            with contextlib.suppress(OSError):
                self.fs.rm_file(partial_path)
            raise

    def list_file_sizes(self, path: str) -> dict[str, int]:
        """Return the size in bytes of each file under `path`, recursively, by full path."""
        infos = self.fs.find(path, detail=True)
        return {file: info["size"] for file, info in infos.items() if not file.endswith("/")}

    def remove_path(self, path: str) -> None:
        """Delete a file, or a directory recursively."""
        self.fs.rm(path, recursive=True)

    def _flush_file(self, file: IO[bytes]) -> None:
        file.flush()

    def _replace_file(self, partial_path: str, path: str) -> None:
        self.fs.mv(partial_path, path)


class LocalDiskAdapter(FileSystemAdapter):
    """The adapter for local disks, whose writes are durable before a manifest refers to them."""

    @contextlib.contextmanager
    def open_atomic_writer(self, path: str) -> Iterator[IO[bytes]]:
        """Write atomically, then fsync the parent directory and any that were created."""
        parents = Path(path).parents
        new_directory_count = len(list(itertools.takewhile(lambda p: not p.exists(), parents)))
        with super().open_atomic_writer(path) as file:
            yield file
        for directory in parents[: new_directory_count + 1]:
            # Some network file systems cannot fsync directories.
            with contextlib.suppress(OSError):
                descriptor = os.open(directory, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def list_file_sizes(self, path: str) -> dict[str, int]:
        """List sizes. Unlike `find`, follow symbolic links and raise on an unreadable directory."""

        def raise_unless_missing(error: OSError) -> None:
            if not isinstance(error, NOT_FOUND_ERRORS):
                raise error

        sizes = {}
        for directory, _, names in os.walk(path, onerror=raise_unless_missing, followlinks=True):
            for file in (Path(directory, name) for name in names):
                with contextlib.suppress(FileNotFoundError):
                    sizes[str(file)] = file.stat().st_size
        return sizes

    def _flush_file(self, file: IO[bytes]) -> None:
        file.flush()
        os.fsync(file.fileno())

    def _replace_file(self, partial_path: str, path: str) -> None:
        """Rename without `mv`, which would move the file into a directory named `path`."""
        Path(partial_path).replace(path)


class ObjectStoreAdapter(FileSystemAdapter):
    """The adapter for S3 and GCS, where an upload is atomic and needs no rename."""

    def open(self, path: str) -> IO[bytes]:
        return cast(
            IO[bytes], _ObjectReader(self.fs.open(path, "rb", block_size=_READ_AHEAD_BYTES))
        )

    @contextlib.contextmanager
    def open_atomic_writer(self, path: str) -> Iterator[IO[bytes]]:
        """Upload to `path`, and abort the upload if the block fails."""
        file = self.fs.open(path, "wb", block_size=_UPLOAD_PART_BYTES)
        try:
            yield file
            file.close()
        except BaseException:
            file.closed = True  # Otherwise its finalizer closes it, which commits the upload.
            with contextlib.suppress(Exception):
                file.discard()
            raise

    def remove_path(self, path: str) -> None:
        """Delete each object. `rm` would expand `path` as a glob and ignore permission errors."""
        with ThreadPoolExecutor(_PARALLEL_DELETES) as pool:
            list(pool.map(self.fs.rm_file, self.fs.find(path)))


class _ObjectReader(SeekableReader):
    """An open object with translated errors. A concurrent overwrite raises `FileNotFoundError`."""

    def __init__(self, file: Any) -> None:
        super().__init__(file.size)
        self._file = file

    def read(self, size: int | None = -1) -> bytes:
        with translate_storage_errors("read", self._file.full_name):
            self._file.seek(self.position)
            try:
                data: bytes = self._file.read(size)
            except OSError as error:
                if error.errno == errno.EBUSY:
                    raise FileNotFoundError(f"{self._file.full_name} was replaced") from None
                raise
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
