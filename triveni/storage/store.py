"""Paths on a disk or in an object store, with atomic writes and checksummed bundles of files.

Nothing is cached, so each call sees what other processes have written.
"""

import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from triveni.errors import InputError, TriveniError
from triveni.storage.filesystems import (
    NOT_FOUND_ERRORS,
    FileSystemAdapter,
    expand_home,
    reject_url_credentials,
    resolve_filesystem,
    translate_storage_errors,
)

MANIFEST_FILENAME = "manifest.json"
CHUNK_BYTES = 16 << 20
STAGING_DIRECTORY_NAME = ".staged"
_UNSAFE_NAME_PATTERN = re.compile(r"(^|/)\.{0,2}(/|$)|::|[\\\0]")


class ChecksumError(TriveniError):
    """A stored file is missing or does not match its checksum."""


class MalformedFileError(InputError, ValueError):
    """A stored JSON file cannot be parsed, or has an unexpected structure."""

    @classmethod
    def from_file(cls, file: "Store") -> Self:
        """Create the error with a message that names `file`."""
        return cls(f"{file} is damaged, or is not Triveni's. Check the path, or restore the file.")


@dataclass(frozen=True)
class Store:
    """A file or directory, addressed by a local path or an fsspec URL. `/` appends a name.

    Methods raise `StoreError` if the storage fails, and reads raise `FileNotFoundError` if the file
    is missing.
    """

    url: str

    def __post_init__(self) -> None:
        reject_url_credentials(self.url)

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Store":
        return Store(f"{self.url.rstrip('/')}/{name}")

    def to_absolute(self) -> "Store":
        """Return the same location with a canonical URL, which can be compared with others."""
        url = self.url.removeprefix("file://")
        return Store(url.rstrip("/") if "://" in url else str(expand_home(url).resolve()))

    @contextmanager
    def _resolve_path(self, operation: str) -> Iterator[tuple[FileSystemAdapter, str]]:
        with translate_storage_errors(operation, self.url):
            yield resolve_filesystem(self.url)

    def exists(self) -> bool:
        """Return whether the path exists."""
        # fsspec's `exists` returns False on some errors.
        with suppress(*NOT_FOUND_ERRORS), self._resolve_path("read") as (adapter, path):
            return bool(adapter.fs.info(path))
        return False

    def get_version(self) -> str:
        """Return a digest of the file's metadata (size, ETag, modification time)."""
        with self._resolve_path("read") as (adapter, path):
            return str(adapter.fs.ukey(path))

    def list_children(self) -> list[str]:
        """Return the sorted names in the directory, or an empty list if it is missing."""
        with suppress(*NOT_FOUND_ERRORS), self._resolve_path("list") as (adapter, path):
            children = {child.rstrip("/") for child in adapter.fs.ls(path, detail=False)}
            return sorted(child.rpartition("/")[2] for child in children - {path})
        return []

    def list_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each file under the directory, by sorted relative path."""
        with self._resolve_path("list") as (adapter, path):
            sizes, prefix = sorted(adapter.list_file_sizes(path).items()), f"{path.rstrip('/')}/"
        return {file[len(prefix) :]: size for file, size in sizes if file.startswith(prefix)}

    def list_object_tags(self, *, recursive: bool) -> dict[str, tuple[int, str]]:
        """Return the size and the server's content tag of each object, by relative path."""
        with self._resolve_path("list") as (adapter, path):
            infos = adapter.fs.find(path, maxdepth=None if recursive else 1, detail=True)
        prefix = f"{path.rstrip('/')}/"
        return {
            file.removeprefix(prefix): (info["size"], info.get("ETag") or info.get("crc32c", ""))
            for file, info in infos.items()
            if file.startswith(prefix) and not file.endswith("/")
        }

    def remove_path(self) -> None:
        """Delete the file, or the directory recursively. A missing path is not an error."""
        with suppress(*NOT_FOUND_ERRORS), self._resolve_path("remove") as (adapter, path):
            adapter.remove_path(path)

    def move_to(self, destination: "Store") -> None:
        """Move a file or directory within one file system. A retry completes a partial move."""
        with self._resolve_path("move") as (adapter, path):
            target = resolve_filesystem(destination.url)[1]
            for file in adapter.list_file_sizes(path) or [path] * adapter.fs.isfile(path):
                target_file = target + file.removeprefix(path)
                adapter.fs.makedirs(target_file.rpartition("/")[0], exist_ok=True)
                adapter.fs.mv(file, target_file)
        self.remove_path()

    def open(self) -> IO[bytes]:
        """Open the file for binary reading."""
        with self._resolve_path("read") as (adapter, path):
            return adapter.open(path)

    @contextmanager
    def open_atomic_writer(self) -> Iterator[IO[bytes]]:
        """Open a binary writer whose content replaces the file only if the block succeeds."""
        with self._resolve_path("write") as (fs, path), fs.open_atomic_writer(path) as file:
            yield file

    def read_bytes(self) -> bytes:
        """Return the content of the file."""
        with self._resolve_path("read") as (adapter, path):
            return adapter.fs.cat_file(path)

    def compute_checksum(self) -> str | None:
        """Return the file's hex SHA-256, computed in chunks, or None if the file is missing."""
        digest = hashlib.sha256()
        with suppress(*NOT_FOUND_ERRORS), self.open() as file:
            while chunk := file.read(CHUNK_BYTES):
                digest.update(chunk)
            return digest.hexdigest()
        return None

    def read_range(self, start: int, stop: int) -> bytes:
        """Return the bytes in `[start, stop)`."""
        with self._resolve_path("read") as (adapter, path):
            return adapter.fs.cat_file(path, start=start, end=stop)

    def write_bytes(self, data: bytes) -> None:
        """Replace the file atomically, creating its parent directories."""
        with self.open_atomic_writer() as file:
            file.write(data)

    def read_json(self) -> Any:
        """Parse the file as JSON, and raise `MalformedFileError` if it is invalid."""
        data = self.read_bytes()
        try:
            return json.loads(data)
        except (ValueError, RecursionError):
            raise MalformedFileError.from_file(self) from None

    def read_mapping(self, key: str, format_version: int) -> dict[str, Any]:
        """Return the mapping under `key` in a JSON file of at most `format_version`."""
        match stored := self.read_json():
            case {"format": int(stored_version)}:
                check_format_version(self, stored_version, format_version)
                if isinstance(mapping := stored.get(key), dict):
                    return mapping
        raise MalformedFileError.from_file(self)

    def write_json(self, value: object) -> None:
        """Replace the file atomically with indented JSON."""
        self.write_bytes(to_json_bytes(value))

    def read_jsonl(self) -> list[Any]:
        """Parse each line of the file as JSON."""
        return [json.loads(line) for line in self.read_bytes().splitlines()]

    def write_jsonl(self, records: Iterable[object]) -> None:
        """Replace the file atomically with one JSON line per record."""
        self.write_bytes(b"".join(map(to_jsonl_line, records)))

    def write_bundle(self, files: Mapping[str, bytes], format_version: int) -> None:
        """Write `files` to the directory as one transaction, which the manifest commits.

        A file that the previous manifest lists is overwritten only after the commit; until then its
        new content is staged. An interruption leaves either the old or the new bundle complete.
        """
        checksums = {name: compute_sha256(data) for name, data in files.items()}
        try:
            old_checksums = parse_bundle_manifest(self, (self / MANIFEST_FILENAME).read_bytes())
        except (*NOT_FOUND_ERRORS, ChecksumError):
            old_checksums = {}
        replaced = [
            name for name in files if old_checksums.get(name) not in (None, checksums[name])
        ]
        for name, data in files.items():
            final_file, staged_file = self.get_bundle_file_paths(name, checksums[name])
            (staged_file if name in replaced else final_file).write_bytes(data)
        (self / MANIFEST_FILENAME).write_json({"format": format_version, "sha256": checksums})
        for name in replaced:
            (self / name).write_bytes(files[name])
        if old_checksums:
            (self / STAGING_DIRECTORY_NAME).remove_path()

    def read_bundle(
        self, format_version: int, name_filter: Callable[[str], bool] = lambda name: True
    ) -> dict[str, bytes]:
        """Read and verify the bundle's files whose names pass `name_filter`.

        Raises:
            ChecksumError: The manifest or a selected file is missing or corrupt.
            InputError: The bundle's format is newer than `format_version`.
        """
        try:
            manifest_bytes = (self / MANIFEST_FILENAME).read_bytes()
        except NOT_FOUND_ERRORS:
            raise ChecksumError(f"{self} is incomplete: it has no {MANIFEST_FILENAME}") from None
        manifest = parse_bundle_manifest(self, manifest_bytes, format_version)
        checksums = {name: checksum for name, checksum in manifest.items() if name_filter(name)}
        files = {}
        for name, checksum in checksums.items():
            for candidate in self.get_bundle_file_paths(name, checksum):
                with suppress(*NOT_FOUND_ERRORS):
                    if compute_sha256(data := candidate.read_bytes()) == checksum:
                        files[name] = data
                        break
        if invalid_names := [name for name in checksums if name not in files]:
            raise self.make_checksum_error(invalid_names)
        return files

    def get_bundle_file_paths(self, name: str, checksum: str) -> tuple["Store", "Store"]:
        """Return the final path and the staging path of a bundle's file."""
        return self / name, self / STAGING_DIRECTORY_NAME / checksum

    def make_checksum_error(self, file_names: Sequence[str]) -> ChecksumError:
        """Create an error that says, for each file, whether it is missing or corrupt."""
        causes = {True: "does not match its checksum", False: "is missing"}
        files = [self / name for name in file_names]
        return ChecksumError("; ".join(f"{file} {causes[file.exists()]}" for file in files))


def parse_bundle_manifest(
    bundle: Store, data: bytes, format_version: int | None = None
) -> dict[str, str]:
    """Parse the manifest `data` of `bundle`, and return each file's SHA-256 by name.

    Raises:
        ChecksumError: The manifest is malformed, or names a path outside the bundle.
        InputError: `format_version` is given, and the manifest's format is newer.
    """
    file = bundle / MANIFEST_FILENAME
    try:
        manifest = json.loads(data)
        if format_version is not None:
            check_format_version(bundle, manifest["format"], format_version)
        checksums: dict[str, str] = manifest["sha256"]
        is_valid = all(re.fullmatch("[0-9a-f]{64}", checksum) for checksum in checksums.values())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        is_valid = False
    if not is_valid:
        raise ChecksumError(f"{file} is not a list of checksums")
    if unsafe_names := [name for name in checksums if _UNSAFE_NAME_PATTERN.search(name)]:
        raise ChecksumError(f"{file} names files outside its directory: {unsafe_names}")
    return checksums


def check_format_version(path: Store, stored_version: int, supported_version: int) -> None:
    """Raise `InputError` if `path` was written in a newer format than this release supports."""
    if stored_version > supported_version:
        raise InputError(
            f"{path} has format {stored_version}, and this release reads up to "
            f"{supported_version}. Upgrade Triveni."
        )


def to_json_bytes(value: object) -> bytes:
    """Serialize `value` as indented UTF-8 JSON with a trailing newline."""
    return json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n"


def to_jsonl_line(value: object) -> bytes:
    """Serialize `value` as one line of UTF-8 JSON."""
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"


def compute_sha256(data: bytes) -> str:
    """Return the SHA-256 of `data` in hexadecimal."""
    return hashlib.sha256(data).hexdigest()


def compute_short_digest(value: object) -> str:
    """Return 16 hex digits that identify a JSON value, for content-addressed file names."""
    return compute_sha256(to_json_bytes(value))[:16]


def format_for_digest(value: object, class_names: Mapping[type, str]) -> str:
    """Return `repr(value)` with each dataclass named by `class_names`.

    A stored digest of the result does not change when a class is renamed. Dataclasses may be
    nested in fields and in tuples.
    """
    if dataclasses.is_dataclass(value):
        fields = (
            f"{field.name}={format_for_digest(getattr(value, field.name), class_names)}"
            for field in dataclasses.fields(value)
            if field.repr
        )
        return f"{class_names[type(value)]}({', '.join(fields)})"
    if isinstance(value, tuple):
        items = ", ".join(format_for_digest(item, class_names) for item in value)
        return f"({items},)" if len(value) == 1 else f"({items})"
    return repr(value)
