"""On a disk and in a bucket, writes are atomic and reads are never stale."""

import errno
import gc
import os
import pickle
import sys
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.registry import _registry
from s3fs import S3FileSystem

from tests.support.loopback_server import HttpResponse, LoopbackServer
from triveni.errors import InputError, TriveniError
from triveni.storage import filesystems
from triveni.storage.store import MANIFEST_FILENAME, ChecksumError, Store, compute_sha256


@pytest.fixture
def disk(tmp_path):
    return Store(str(tmp_path / "run"))


@pytest.fixture
def bucket(s3):
    return Store(f"{s3.url}/{uuid.uuid4().hex}")


@pytest.fixture(params=["disk", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def clear_s3_clients():
    """Clear the cached clients, which read the environment only once."""
    S3FileSystem.clear_instance_cache()
    yield
    S3FileSystem.clear_instance_cache()


def test_files_and_directories_are_listed_read_and_removed(store):
    assert (store.exists(), store.list_children(), store.list_file_sizes()) == (False, [], {})
    for name in ("a[1]/b/c", "a[1]/empty", "a1/x", "a[1].json"):
        (store / name).write_bytes(b"" if "empty" in name else b"0123456789")
    assert store.list_children() == ["a1", "a[1]", "a[1].json"]
    assert (store / "a[1]").list_file_sizes() == {"b/c": 10, "empty": 0}
    assert (store / "a[1]/empty").read_bytes() == b""
    assert (store / "a1/x").read_range(2, 5) == b"234"
    for name in ("a[1]", "a[1]", "a[1].json"):
        (store / name).remove_path()
    assert store.list_file_sizes() == {"a1/x": 10}
    for read in (Store.read_bytes, Store.open):
        with pytest.raises(FileNotFoundError):
            read(store / "a[1]/empty")


def test_writes_by_another_client_are_immediately_visible(bucket):
    other = S3FileSystem(skip_instance_cache=True)
    (bucket / "old").write_bytes(b"1")
    assert (bucket.list_children(), (bucket / "new").exists()) == (["old"], False)
    other.pipe_file((bucket / "new").url, b"22")
    other.rm_file((bucket / "old").url)
    assert (bucket.list_children(), (bucket / "old").exists()) == (["new"], False)
    other.pipe_file((bucket / "new").url, b"333")
    assert (bucket / "new").read_bytes() == b"333"


@pytest.mark.parametrize("size", [10, 6 << 20], ids=["one request", "several parts"])
def test_failed_write_keeps_previous_content(store, size, monkeypatch):
    monkeypatch.setattr(filesystems, "_UPLOAD_PART_BYTES", 5 << 20)
    (store / "old").write_bytes(bytes(size))
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), (store / name).open_atomic_writer() as file:
            file.write(b"x" * size)
            raise KeyboardInterrupt
    del file
    gc.collect(1)
    assert store.list_file_sizes() == {"old": size}
    assert (store / "old").read_bytes() == bytes(size)


def test_arrow_writes_and_reads_through_a_pickled_store(store):
    table = pa.table({"n": range(1000)})
    with (store / "t.parquet").open_atomic_writer() as file:
        pq.write_table(table, file, row_group_size=100)
    with pickle.loads(pickle.dumps(store / "t.parquet")).open() as file:
        assert pq.ParquetFile(file).read_row_group(3) == table.slice(300, 100)
        assert pq.read_table(file) == table


def test_files_and_directories_are_fsynced_before_the_manifest(disk, monkeypatch):
    synced, manifest = set(), Path((disk / MANIFEST_FILENAME).url)

    def fake_fsync(descriptor):
        if not manifest.exists():
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fake_fsync)
    disk.write_bundle({"a": b"1", "deep/er/b": b"2"}, 1)
    paths = [manifest.parent.parent, manifest.parent, *manifest.parent.rglob("*")]
    assert synced == {path.stat().st_ino for path in paths}


def test_full_disk_is_reported_and_keeps_previous_content(disk, monkeypatch):
    def fake_fsync(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (disk / "a").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fake_fsync)
    with pytest.raises(TriveniError, match=r"run/a: No space left.*Free some space") as caught:
        (disk / "a").write_bytes(b"newer")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert disk.list_file_sizes() == {"a": 3}


OPERATIONS = [
    Store.exists,
    Store.list_children,
    Store.list_file_sizes,
    Store.read_bytes,
    lambda store: store.write_bytes(b"1"),
]


@pytest.mark.parametrize("operation", OPERATIONS)
def test_missing_bucket_is_reported(bucket, operation):
    with pytest.raises(InputError, match=r"s3://absent/run.*bucket's name"):
        operation(Store("s3://absent/run"))


def test_missing_credentials_are_reported(bucket, clear_s3_clients, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    for operation in OPERATIONS:
        with pytest.raises(InputError, match=f"{bucket}.*AWS_ACCESS_KEY_ID"):
            operation(bucket)


def test_access_denied_is_not_treated_as_a_missing_file(bucket, clear_s3_clients, monkeypatch):
    denied = HttpResponse(
        403, body=b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>"
    )
    with LoopbackServer(lambda *request: denied) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        for operation in (
            Store.exists,
            Store.list_children,
            Store.remove_path,
            lambda s: s.read_bundle(1),
        ):
            with pytest.raises(InputError, match="credentials"):
                operation(bucket)


GCS_UPLOAD = "https://storage.googleapis.com/upload/storage/v1/b/runs/o"


@pytest.mark.parametrize(
    ("operation_name", "error", "expected_type", "expected_text"),
    [
        ("read", OSError("Forbidden: b/runs/o\nNo access."), InputError, "credentials"),
        ("list", FileNotFoundError("b/runs/o"), InputError, "bucket's name"),
        ("write", FileNotFoundError(GCS_UPLOAD), InputError, "bucket's name"),
        ("write", FileNotFoundError(f"{GCS_UPLOAD}?name=a&upload_id=1"), OSError, "command again"),
        ("read", ValueError("Bad Request: b/runs/o\nAn invalid range"), OSError, "invalid range"),
        ("read", FileNotFoundError("b/runs/o/a"), FileNotFoundError, "b/runs/o/a"),
    ],
)
def test_the_errors_that_gcsfs_raises_are_classified(
    operation_name, error, expected_type, expected_text
):
    with (
        pytest.raises(expected_type, match=expected_text),
        filesystems.translate_storage_errors(operation_name, "gs://runs/a"),
    ):
        raise error


def test_missing_library_or_unknown_scheme_is_reported(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    monkeypatch.delitem(_registry, "s3", raising=False)
    with pytest.raises(InputError, match=r"pip install 'triveni\[s3\]'"):
        bucket.exists()
    with pytest.raises(InputError, match="Give a path"):
        Store("s33://bucket/run").exists()


@pytest.mark.parametrize(
    "url", ["s3://key:secret@b/run", "s3://key:secret/2@b/run", "gs://b/run?signature=secret"]
)
def test_url_credentials_are_rejected_and_not_echoed(url):
    with pytest.raises(InputError, match="with no key") as caught:
        Store(url)
    assert "secret" not in str(caught.value)


OLD_FILES = {"config": b"1", "weights": b"2", "lm/a": b"3"}


@pytest.mark.parametrize("changes", [{"card": b"4"}, {"config": b"5", "lm/a": b"6", "lm/b": b"7"}])
def test_bundle_rewrite_is_atomic_after_every_write(disk, changes, monkeypatch):
    new, write, observed = OLD_FILES | changes, Store.write_bytes, []

    def write_and_read_bundle(store, data):
        write(store, data)
        observed.append(disk.read_bundle(1))

    disk.write_bundle(OLD_FILES, 1)
    monkeypatch.setattr(Store, "write_bytes", write_and_read_bundle)
    disk.write_bundle(new, 1)
    assert observed == [OLD_FILES] * len(new) + [new] * (len(observed) - len(new))
    assert set(disk.list_file_sizes()) == {*new, MANIFEST_FILENAME}
    assert disk.read_bundle(1) == new


def test_invalid_bundle_files_are_reported_and_repaired_by_a_rewrite(store):
    store.write_bundle(OLD_FILES, 1)
    (store / "config").write_bytes(b"")
    (store / "lm").remove_path()
    with pytest.raises(
        ChecksumError, match=r"config does not match its checksum; \S+lm/a is missing$"
    ):
        store.read_bundle(1)
    store.write_bundle(OLD_FILES | {"weights": b"9"}, 1)
    assert store.read_bundle(1) == OLD_FILES | {"weights": b"9"}


@pytest.mark.parametrize("name", ["../secret", "a/../../secret", "/secret", "..\\secret", ""])
def test_manifest_paths_outside_the_bundle_are_rejected(disk, name):
    (disk / "secret").write_bytes(b"1")
    (disk / "bundle" / MANIFEST_FILENAME).write_json(
        {"format": 1, "sha256": {name: compute_sha256(b"1")}}
    )
    with pytest.raises(ChecksumError, match="outside its directory"):
        (disk / "bundle").read_bundle(1)


@pytest.mark.parametrize(
    "manifest_bytes",
    [None, b"", b"[]", b'{"format": "1"}', b'{"format": 1, "sha256": {"a": "../x"}}'],
)
def test_missing_or_malformed_manifest_raises_checksum_error(disk, manifest_bytes):
    if manifest_bytes is not None:
        (disk / MANIFEST_FILENAME).write_bytes(manifest_bytes)
    with pytest.raises(ChecksumError, match=MANIFEST_FILENAME):
        disk.read_bundle(1)


def test_double_colon_is_literal_in_a_file_name(tmp_path):
    Store(str(tmp_path / "a::b.txt")).write_bytes(b"x")
    assert [path.name for path in tmp_path.iterdir()] == ["a::b.txt"]


def test_write_supports_the_maximum_file_name_length(tmp_path):
    directory, name = Store(str(tmp_path)), "क" * 85
    (directory / name).write_bytes(b"whole")
    with pytest.raises(InputError, match="Use a shorter name"):
        (directory / f"{name}k").write_bytes(b"lost")
    assert directory.list_file_sizes() == {name: 5}


def test_write_over_a_directory_is_rejected_without_side_effects(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(InputError, match="Is a directory"):
        Store(str(tmp_path / "taken")).write_bytes(b"lost")
    assert Store(str(tmp_path)).list_file_sizes() == {}
