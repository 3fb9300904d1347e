"""The Hub and the cache affect what is downloaded, and never the batches."""

from pathlib import Path

import pytest

from tests.support.local_loader import prepare_test_loader, take_batches
from tests.support.shards import write_stream


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("cache_bytes", [1_000, 400_000, 10**8], ids=["no group", "one", "all"])
def test_any_cache_size_gives_the_local_batches_and_keeps_user_files(tmp_path, hub, cache_bytes):
    streams = [write_stream(tmp_path, name, range(n, n + 20)) for name, n in [("a", 0), ("b", 50)]]
    streams.append(write_stream(tmp_path / "cache", "local", range(100, 120)))
    (tmp_path / "cache/notes.txt").write_text("mine")
    (tmp_path / "reference").mkdir()
    expected = [
        batch.digest
        for batch in take_batches(prepare_test_loader(tmp_path / "reference", streams), 20)
    ]
    user_files = read_files(tmp_path / "cache")

    for stream in streams[:2]:
        hub.add_repo(f"org/{stream['name']}", stream["files"])
        stream["files"] = f"hf://datasets/org/{stream['name']}/train-*.parquet"
    loader = prepare_test_loader(tmp_path, streams, host={"cache_gb": cache_bytes / 1e9})
    assert [batch.digest for batch in take_batches(loader, 20)] == expected

    after = read_files(tmp_path / "cache")
    assert user_files.items() <= after.items()
    assert sum(len(data) for path, data in after.items() if path not in user_files) <= cache_bytes


@pytest.mark.slow
def test_run_keeps_its_pinned_commit(tmp_path, hub):
    stream = {"name": "talk", "language": "en", "files": "hf://datasets/org/talk"}
    digests = []
    for version, commit in enumerate(["a" * 40, "b" * 40]):
        files = write_stream(tmp_path, commit, range(50 * version, 50 * version + 20))["files"]
        hub.add_repo("org/talk", files, commit=commit)
        loader = prepare_test_loader(tmp_path, [stream], host={"cache_gb": 0})
        digests.append([batch.digest for batch in take_batches(loader, 5)])
    assert digests[0] == digests[1]
