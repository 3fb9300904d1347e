"""The cache returns the right bytes, downloads them once, and never exceeds its limit."""

import multiprocessing
import random
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from triveni.errors import TriveniError
from triveni.pipeline.shards import cache as cache_module
from triveni.pipeline.shards.cache import RangeCache


def make_content(key, size=100_000):
    return random.Random(key).randbytes(size)


def collect_misses(cache, keys, size=100_000, **options):
    """Read and verify each key, and return the concatenated keys that were fetched."""
    fetched = []
    for key in keys:

        def fetch_content(key=key):
            fetched.append(key)
            return make_content(key, size)

        assert cache.get_or_fetch(key, fetch_content, **options) == make_content(key, size)
    return "".join(fetched)


def measure_disk_bytes(directory):
    total = 0
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            total += path.stat().st_size if path.is_file() else 0
    return total


@pytest.fixture
def cache(tmp_path):
    """A cache with capacity for three entries."""
    return RangeCache(tmp_path / "cache", 350_000)


@pytest.mark.parametrize("size", [0, 1, 100_000])
def test_a_key_is_fetched_once(cache, size):
    assert collect_misses(cache, "abab", size) == "ab"


def test_refresh_replaces_the_entry(cache):
    cache.get_or_fetch("a", lambda: b"stale")
    assert collect_misses(cache, "a", refresh=True) == "a"
    assert collect_misses(cache, "a") == ""


def test_least_recently_used_entry_is_evicted_first(cache):
    assert collect_misses(cache, "abcad") == "abcd"
    assert collect_misses(cache, "acdb") == "b"


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-1], lambda data: bytes(4), lambda data: data[::-1]],
    ids=["emptied", "truncated", "zeroed", "reversed"],
)
def test_corrupt_entry_is_fetched_again(cache, corrupt):
    collect_misses(cache, "a")
    (entry,) = cache.directory.glob("*.range")
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert collect_misses(cache, "aa") == "a"


def test_failed_fetch_stores_no_entry(cache):
    with pytest.raises(ZeroDivisionError):
        cache.get_or_fetch("a", lambda: 1 / 0)
    assert collect_misses(cache, "a") == "a"


@pytest.mark.parametrize("limit_bytes", [0, 1_000, 100_000, 150_000, 1_000_000])
def test_reads_succeed_within_any_limit(tmp_path, limit_bytes):
    cache = RangeCache(tmp_path, limit_bytes)
    for key in "abcdefghijklmnop":
        collect_misses(cache, key)
        assert measure_disk_bytes(tmp_path) <= limit_bytes


def test_an_entry_over_the_limit_evicts_nothing(cache):
    collect_misses(cache, "ab")
    assert collect_misses(cache, "zz", size=400_000) == "zz"
    assert collect_misses(cache, "ab") == ""


def test_the_limit_holds_after_every_write_of_many_threads(cache, monkeypatch):
    touch_entry, sizes = cache_module._touch_entry, []

    def measure_and_touch(entry):
        sizes.append(measure_disk_bytes(cache.directory))
        touch_entry(entry)

    monkeypatch.setattr(cache_module, "_touch_entry", measure_and_touch)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: collect_misses(cache, [str(n)]), range(40)))
    assert len(sizes) == 40
    assert max(sizes) <= cache.limit_bytes


@pytest.mark.parametrize("usage_bytes", [b"", b"\xff", b"999999999"])
def test_the_limit_survives_a_crash_and_a_lower_setting(cache, usage_bytes):
    collect_misses(RangeCache(cache.directory, 10**9), "abcdefgh")
    (cache.directory / "range-ledger").write_bytes(usage_bytes)
    collect_misses(cache, "z")
    assert measure_disk_bytes(cache.directory) <= cache.limit_bytes


def test_unrelated_files_are_not_evicted(cache):
    cache.directory.mkdir()
    unrelated_files = [
        cache.directory / name for name in ("train.parquet", "notes.range", "a" * 32)
    ]
    for path in unrelated_files:
        path.write_bytes(make_content("theirs"))
    collect_misses(cache, "abcdefgh")
    assert all(path.read_bytes() == make_content("theirs") for path in unrelated_files)


def test_lock_files_are_bounded(cache, monkeypatch):
    monkeypatch.setattr(cache_module, "_DOWNLOAD_LOCK_COUNT", 4)
    collect_misses(cache, map(str, range(40)), size=1)
    assert len(list(cache.directory.rglob("*.lock"))) <= 5


def test_cache_recovers_from_directory_deletion(cache):
    collect_misses(cache, "a")
    shutil.rmtree(cache.directory)
    assert collect_misses(cache, "aa") == "a"


def test_full_disk_error_names_the_directory(cache, monkeypatch):
    def raise_disk_full(*args):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", raise_disk_full)
    with pytest.raises(TriveniError, match=f"{cache.directory}: No space left"):
        collect_misses(cache, "a")


def fetch_concurrently(cache, barrier_directory):
    """Return whether this process fetched. The fetch blocks until both processes have started."""
    fetched = []

    def fetch_content():
        fetched.append(True)
        while len(list(barrier_directory.iterdir())) < 2:
            time.sleep(0.01)
        time.sleep(0.1)
        return b"bytes"

    (barrier_directory / multiprocessing.current_process().name).touch()
    assert cache.get_or_fetch("key", fetch_content) == b"bytes"
    return bool(fetched)


@pytest.mark.slow
def test_two_processes_download_a_key_once(cache, tmp_path):
    (barrier_directory := tmp_path / "arrivals").mkdir()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert sorted(pool.map(fetch_concurrently, [cache] * 2, [barrier_directory] * 2)) == [
            False,
            True,
        ]


def test_cache_path_that_is_a_file_is_reported(tmp_path):
    (tmp_path / "file").touch()
    cache = RangeCache(tmp_path / "file", 10**6)
    for operation in (cache.measure_capacity_bytes, lambda: cache.get_or_fetch("key", bytes)):
        with pytest.raises(TriveniError, match=r"Cannot write .*file: Not a directory"):
            operation()
