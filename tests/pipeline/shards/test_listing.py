"""A pattern matches the same shards on the Hub and in a local directory at any path."""

import hashlib
import json
import os
import shutil
from dataclasses import asdict

import pytest

from triveni.errors import InputError
from triveni.pipeline.shards.listing import Shard, check_shard_access, list_shards

SHARDS = ["hi/old/train-0.parquet", "hi/test-0.parquet", "hi/train-0.parquet", "ta/train-1.parquet"]


@pytest.fixture
def directory(tmp_path):
    for name in [*SHARDS, "README.md", "hi/notes.txt"]:
        path = tmp_path / "corpus" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "corpus"


@pytest.fixture(params=["directory", "hub"])
def root(request, directory):
    if request.param == "directory":
        return str(directory)
    hub = request.getfixturevalue("hub")
    hub.add_repo("org/speech", directory)
    hub.page_size = 3
    return "hf://datasets/org/speech"


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("", SHARDS),
        ("/hi/", ["old/train-0.parquet", "test-0.parquet", "train-0.parquet"]),
        ("/hi/*.parquet", ["test-0.parquet", "train-0.parquet"]),
        ("/hi/test-0.parquet", ["test-0.parquet"]),
        ("/*/train-?.parquet", ["hi/train-0.parquet", "ta/train-1.parquet"]),
        ("/**/train-[0].parquet", ["hi/old/train-0.parquet", "hi/train-0.parquet"]),
    ],
)
def test_pattern_matches_expected_shards(root, pattern, names):
    assert [shard.name for shard in list_shards(root + pattern)] == names


@pytest.mark.parametrize("pattern", ["/hi/dev-*", "/hi/dev.parquet", "/bn/*.parquet", "/bn"])
def test_no_match_is_an_input_error(root, pattern):
    with pytest.raises(InputError, match=r"dev|bn"):
        list_shards(root + pattern)


@pytest.mark.parametrize("pattern", ["hf://org/repo/*", "hf://datasets/org", "nfs://share/*"])
def test_unsupported_uri_error_shows_the_expected_form(hub, pattern):
    with pytest.raises(InputError, match="hf://datasets/org/repo"):
        list_shards(pattern)


def test_hub_shard_is_pinned_and_round_trips_through_json(hub, directory):
    commit = hub.add_repo("org/speech", directory)
    (shard,) = list_shards("hf://datasets/org/speech@main/ta/*")
    assert Shard(**json.loads(json.dumps(asdict(shard)))) == Shard(
        "train-1.parquet",
        f"hf://datasets/org/speech@{commit}/ta/train-1.parquet",
        len("ta/train-1.parquet"),
        hashlib.sha256(b"ta/train-1.parquet").hexdigest(),
    )


def test_a_gated_repository_lists_but_fails_the_access_check(hub, directory, monkeypatch):
    hub.add_repo("org/speech", directory, gated=True)
    shards = list_shards("hf://datasets/org/speech")
    assert len({shard.content_id for shard in shards}) == len(SHARDS)  # Not the masked hash.
    with pytest.raises(InputError, match="gated"):
        check_shard_access(shards[0])
    monkeypatch.setenv("HF_TOKEN", hub.token)
    check_shard_access(shards[0])


def test_only_the_uri_changes_when_a_directory_moves(directory, tmp_path, monkeypatch):
    before = list_shards(str(directory))
    shutil.move(directory, tmp_path / "moved [2]")
    os.utime(tmp_path / "moved [2]" / SHARDS[0], (0, 0))
    monkeypatch.chdir(tmp_path)
    after = list_shards("moved [2]")
    assert [(s.name, s.content_id) for s in after] == [(s.name, s.content_id) for s in before]
    assert [s.uri for s in after] == [str(tmp_path / "moved [2]" / name) for name in SHARDS]


@pytest.mark.parametrize("offset", [0, 10_000, 500_000, -100])
def test_an_edit_of_the_same_size_changes_the_content_id(tmp_path, offset):
    path, data = tmp_path / "a.parquet", bytearray(1_000_000)
    path.write_bytes(data)
    before = list_shards(str(path))
    data[offset] = 1
    path.write_bytes(data)
    assert list_shards(str(path))[0].content_id != before[0].content_id


def test_links_are_followed_and_hidden_files_skipped(directory, tmp_path):
    (links := tmp_path / "links").mkdir()
    (links / "tamil").symlink_to(directory / "ta")
    (links / "._junk.parquet").touch()
    assert [shard.name for shard in list_shards(str(links))] == ["tamil/train-1.parquet"]
    (links / "broken.parquet").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"broken\.parquet"):
        list_shards(str(links))
