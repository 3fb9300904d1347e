"""Expand a local, Hub or bucket file pattern to a list of shards with content ids."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from fsspec.utils import glob_translate

from triveni.errors import InputError
from triveni.pipeline import hub
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.content_hash import get_file_version, hash_file, hash_sampled_ranges
from triveni.storage.filesystems import expand_home
from triveni.storage.store import Store, compute_sha256

_ALL_PARQUET = "**/*.parquet"
_BUCKET_SCHEMES = ("s3://", "gs://")
_HASH_THREADS = 4


@dataclass(frozen=True, slots=True)
class Shard:
    """One Parquet file. Its name and content id do not change when its directory moves."""

    name: str  # The path below the pattern's fixed prefix.
    uri: str  # An absolute path, hf://datasets/org/repo@commit/path, or a URL in a bucket.
    size: int
    content_id: str  # The Hub's hash, a hash of a bucket's ETag, or the SHA-256 of the whole file.
    sampled_hash: str = ""  # Empty on the Hub, and in prep format 1, where it is the content id.
    version: str = field(default="", compare=False)  # The file metadata at the time of hashing.

    @property
    def legacy_id(self) -> str:
        """The content id in prep format 1, which stored digests and exclusion keys contain."""
        return self.sampled_hash or self.content_id

    def to_legacy(self) -> "Shard":
        """Return the shard as prep format 1 recorded it."""
        return Shard(self.name, self.uri, self.size, self.legacy_id)

    @property
    def is_remote(self) -> bool:
        return "://" in self.uri

    @property
    def is_on_hub(self) -> bool:
        return self.uri.startswith("hf://")


def list_shards(
    pattern: str, previous_shards: Sequence[Shard] = (), cache: RangeCache | None = None
) -> list[Shard]:
    """List the shards of a file, directory or glob, on a disk, on the Hub or in a bucket.

    A local file is hashed unless `previous_shards` or `cache` has its current version.

    Raises:
        InputError: No file matches `pattern`, or a file is unreadable.
    """
    if "://" in pattern:
        shards = list_remote_files(pattern, [".parquet"])
    else:
        shards = _list_local_shards(pattern, previous_shards, cache)
    if not shards:
        raise InputError(f"No Parquet file matches {pattern}. Check the path and the pattern.")
    return sorted(shards, key=lambda shard: shard.name)


def list_remote_files(pattern: str, suffixes: Collection[str]) -> list[Shard]:
    """List a file, a glob, or a directory's files with `suffixes`, on the Hub or in a bucket."""
    list_files = _list_bucket_files if pattern.startswith(_BUCKET_SCHEMES) else _list_hub_files
    return sorted(list_files(pattern, suffixes), key=lambda shard: shard.name)


def list_stored_shards(
    url: str, previous_shards: Sequence[Shard] = (), cache: RangeCache | None = None
) -> list[Shard]:
    """List the single shard that a run wrote at `url`, on a disk or in an object store."""
    if "://" not in url:
        return list_shards(url, previous_shards, cache)
    store = Store(url)
    version = store.get_version()
    if unchanged := [s for s in previous_shards if (s.uri, s.version) == (url, version)]:
        return unchanged
    with store.open() as file:
        size, sampled_hash = file.seek(0, os.SEEK_END), hash_sampled_ranges(file)
    content_id = store.compute_checksum() or ""
    return [Shard(url.rpartition("/")[2], url, size, content_id, sampled_hash, version)]


def merge_shard_lists(shards_by_pattern: Sequence[list[Shard]]) -> list[list[Shard]]:
    """Deduplicate shards by URI, and make their names unique across several patterns.

    With more than one pattern, each name gets its pattern's number as a prefix, such as "2:".
    """
    if len(shards_by_pattern) == 1:
        return list(shards_by_pattern)
    merged, seen = [], set[str]()
    for number, shards in enumerate(shards_by_pattern, 1):
        merged.append([replace(s, name=f"{number}:{s.name}") for s in shards if s.uri not in seen])
        seen.update(shard.uri for shard in shards)
    return merged


def check_shard_access(shard: Shard) -> None:
    """Read one byte of a Hub shard, because listing a gated repository needs no permission."""
    if shard.is_on_hub:
        hub.get_hub_client().read_range(hub.HubLocation.from_uri(shard.uri), 0, 1)


def _list_hub_files(pattern: str, suffixes: Collection[str]) -> Iterator[Shard]:
    pinned = hub.get_hub_client().pin_revision(hub.HubLocation.from_uri(pattern))
    directory, is_recursive, is_match = _parse_remote_pattern(pattern, pinned.path, suffixes)
    root = replace(pinned, path="/".join(directory.parts))
    for file in hub.get_hub_client().list_files(root, recursive=is_recursive):
        if is_match(name := str(PurePosixPath(file.path).relative_to(directory))):
            yield Shard(name, str(replace(pinned, path=file.path)), file.size, file.content_id)


def _list_bucket_files(pattern: str, suffixes: Collection[str]) -> Iterator[Shard]:
    """Identify objects by their ETag, since hashing them would download the whole corpus."""
    scheme, bucket, path = re.split("://|/", f"{pattern}/", maxsplit=2)
    directory, is_recursive, is_match = _parse_remote_pattern(pattern, path, suffixes)
    root = Store("/".join([f"{scheme}://{bucket}", *directory.parts]))
    for name, (size, tag) in root.list_object_tags(recursive=is_recursive).items():
        if is_match(name) and "/." not in f"/{name}":  # Hidden files are skipped, as on a disk.
            yield Shard(name, f"{root}/{name}", size, compute_sha256(f"{size} {tag}".encode()))


def _parse_remote_pattern(
    pattern: str, path: str, suffixes: Collection[str]
) -> tuple[PurePosixPath, bool, Callable[[str], object]]:
    """Return the directory to list, whether to recurse, and a predicate on relative paths."""

    def has_suffix(name: str) -> bool:
        return PurePosixPath(name).suffix.lower() in suffixes

    if not (glob.has_magic(path) or has_suffix(path)):
        return PurePosixPath(path), True, has_suffix
    directory, wildcard = _split_glob(PurePosixPath(path))
    try:
        matcher = re.compile(glob_translate(wildcard))
    except ValueError as error:
        raise InputError(f"Cannot use {pattern}. {error}.") from None
    return directory, "/" in wildcard or "**" in wildcard, matcher.match


def _list_local_shards(
    pattern: str, previous: Sequence[Shard], cache: RangeCache | None
) -> list[Shard]:
    path = expand_home(pattern)
    if path.is_dir():
        root, wildcard = path, _ALL_PARQUET
    elif path.is_file():
        root, wildcard = path.parent, glob.escape(path.name)
    else:
        prefix, wildcard = _split_glob(PurePosixPath(path))
        root = Path(prefix)
    directory = root.resolve()
    known = {(shard.name, shard.uri, shard.version): shard for shard in previous}

    def identify_file(name: str) -> Shard:
        path = directory / name
        try:
            size, version = path.stat().st_size, get_file_version(path)
            with path.open("rb") as file:
                if unchanged := known.get((name, str(path), version)):
                    return unchanged
                sampled_hash = hash_sampled_ranges(file)
            content_id = hash_file(path, version, cache)
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from None
        return Shard(name, str(path), size, content_id, sampled_hash, version)

    # Unlike Path.glob, this follows symbolic links and skips hidden files such as "._a.parquet".
    names = glob.glob(wildcard, root_dir=root, recursive=True)  # noqa: PTH207
    with ThreadPoolExecutor(_HASH_THREADS) as pool:
        return list(pool.map(identify_file, (n for n in names if not (directory / n).is_dir())))


def _split_glob(pattern: PurePosixPath) -> tuple[PurePosixPath, str]:
    """Split `pattern` into its deepest directory without a wildcard, and the relative glob."""
    directory = next(parent for parent in pattern.parents if not glob.has_magic(str(parent)))
    return directory, str(pattern.relative_to(directory))
