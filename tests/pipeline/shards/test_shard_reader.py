"""`ShardReader` returns what Arrow would, and downloads only the requested column chunks."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from triveni.errors import InputError
from triveni.pipeline.shards import sparse_file
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import list_shards
from triveni.pipeline.shards.shard_reader import ShardReader

CLIPS = [random.Random(row).randbytes(2_000) for row in range(100)]
TABLE = pa.table(
    {
        "id": range(100),
        "audio": [{"bytes": clip, "path": f"{row}.flac"} for row, clip in enumerate(CLIPS)],
        "text": [f"वाक्य {row}" for row in range(100)],
        "tags": [["read", str(row)] for row in range(100)],
        "speaker_id": ["s"] * 100,
    }
)
POOL = pa.proxy_memory_pool(pa.default_memory_pool())  # It must outlive what it allocates.


@pytest.fixture
def cache(tmp_path):
    return RangeCache(tmp_path / "cache", 10**9)


@pytest.fixture
def path(tmp_path):
    (tmp_path / "corpus").mkdir()
    pq.write_table(TABLE, tmp_path / "corpus/train.parquet", row_group_size=40)
    return tmp_path / "corpus/train.parquet"


@pytest.fixture
def open_local(path, cache):
    return lambda: ShardReader(*list_shards(str(path)), cache)


@pytest.fixture
def open_remote(hub, path, cache):
    def open_reader():
        hub.add_repo("org/speech", path.parent)
        return ShardReader(*list_shards("hf://datasets/org/speech"), cache)

    return open_reader


@pytest.fixture(params=["open_local", "open_remote"])
def open_any(request):
    return request.getfixturevalue(request.param)


def get_audio_range(path, group):
    chunk = pq.read_metadata(path).row_group(group).column(1)
    return chunk.dictionary_page_offset, chunk.dictionary_page_offset + chunk.total_compressed_size


def test_footer_gives_schema_and_row_group_sizes(open_any, path):
    with open_any() as reader:
        assert reader.schema == pq.read_schema(path)
        assert reader.row_group_sizes == [40, 40, 20]
        assert reader.get_audio_chunk_sizes("audio") == pytest.approx(
            [80_000, 80_000, 40_000], rel=0.15
        )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zstd", "use_dictionary": False, "write_page_index": True},
        {"data_page_version": "2.0", "data_page_size": 1, "write_batch_size": 3},
    ],
)
def test_rows_round_trip(open_any, path, options):
    pq.write_table(TABLE, path, row_group_size=40, **options)
    with open_any() as reader:
        table = reader.read_columns(["text", "audio.path", "tags", "id", "text"], 1)
        assert table.column_names == ["text", "audio.path", "tags", "id"]
        assert table.to_pydict() == TABLE[40:80].flatten().select(table.column_names).to_pydict()
        rows = [39, 0, 17, 17, 16]
        assert reader.read_audio(1, rows, "audio") == [CLIPS[40 + row] for row in rows]
        assert reader.read_audio(1, [], "audio") == []
        with pytest.raises(IndexError):
            reader.read_audio(2, [20], "audio")


@pytest.mark.parametrize(
    "column",
    [
        pa.array([b"clip", None, None, b""]),
        pa.array([b"clip", None, None, b""], pa.large_binary()),
        pa.array([b"clip", None, None, b""]).dictionary_encode(),
        pa.array([{"path": "a", "bytes": b"clip"}, None, {"path": "c"}, {"bytes": b""}]),
    ],
    ids=["binary", "large binary", "dictionary", "struct"],
)
def test_null_audio_is_none(open_any, path, column):
    pq.write_table(pa.table({"wav": column}), path)
    assert open_any().read_audio(0, range(4), "wav") == [b"clip", None, None, b""]


def test_empty_shard_is_readable(open_any, path):
    pq.write_table(TABLE[:0], path)
    with open_any() as reader:
        assert reader.row_group_sizes == [0]
        assert reader.read_columns(["audio.path"], 0).to_pydict() == {"audio.path": []}


def test_invalid_columns_are_reported(open_local):
    with open_local() as reader:
        with pytest.raises(InputError, match=r"train\.parquet has no column 'txt'.*'text'"):
            reader.read_columns(["id", "txt"], 0)
        with pytest.raises(InputError, match="Did you mean 'audio'"):
            reader.read_audio(0, [0], "audios")
        with pytest.raises(InputError, match=r"'text' .* does not hold audio"):
            reader.get_audio_chunk_sizes("text")


def test_indexing_skips_audio_and_merges_adjacent_ranges(hub, open_remote, path):
    reader = open_remote()
    footer_requests = len(hub.get_requests("cdn"))
    reader.read_columns(["id", "audio.path", "text", "tags", "speaker_id"], 2)
    assert len(hub.get_requests("cdn")) == footer_requests + 2
    start, stop = get_audio_range(path, 2)
    assert all(r.byte_range[1] <= start or stop <= r.byte_range[0] for r in hub.get_requests("cdn"))


def test_audio_row_group_takes_one_request_and_is_cached(hub, open_remote, path, cache):
    reader = open_remote()
    hub.requests.clear()
    for row in (3, 30):
        with ShardReader(reader.shard, cache) as reopened:
            assert reopened.read_audio(0, [row], "audio") == [CLIPS[row]]
    assert [request.byte_range for request in hub.requests] == [get_audio_range(path, 0)]
    assert len(list(cache.directory.glob("*.range"))) == 2


def test_read_succeeds_with_a_cache_smaller_than_a_row_group(open_remote, tmp_path):
    reader = ShardReader(open_remote().shard, RangeCache(tmp_path / "tiny", 10_000))
    assert reader.read_audio(0, range(40), "audio") == CLIPS[:40]


def test_local_shards_are_not_cached(open_local, cache):
    open_local().read_audio(0, [0], "audio")
    assert not cache.directory.exists()


def test_refresh_replaces_a_corrupt_cached_range(hub, open_remote):
    reader = open_remote()
    hub.inject_fault("corrupt")
    assert reader.read_audio(0, range(40), "audio") != CLIPS[:40]
    assert reader.read_audio(0, range(40), "audio", refresh=True) == CLIPS[:40]
    assert reader.read_audio(0, range(40), "audio") == CLIPS[:40]


def test_a_download_that_does_not_parse_is_fetched_again(hub, open_remote, path):
    pq.write_table(TABLE, path, write_page_checksum=True)
    hub.inject_fault("corrupt")
    reader = open_remote()
    hub.requests.clear()
    hub.inject_fault("corrupt")
    assert reader.read_audio(0, range(100), "audio") == CLIPS
    assert len(hub.requests) == 2


def test_corrupt_row_group_is_reported(open_any, path):
    start, _ = get_audio_range(path, 1)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * 100)
    with open_any() as reader:
        assert reader.read_audio(0, [0], "audio") == CLIPS[:1]
        with pytest.raises(InputError, match=r"train\.parquet is damaged.*row group 1"):
            reader.read_audio(1, [0], "audio")


@pytest.mark.parametrize(
    "data", [b"", b"<html>Not found</html>", b"PAR1\xff\xff\xff\xff\x04\0\0\0PAR1", b"PAR1" * 9]
)
def test_non_parquet_file_is_reported(open_any, path, data):
    path.write_bytes(data)
    with pytest.raises(InputError, match=r"train\.parquet is damaged or is not Parquet"):
        open_any()


def test_changed_or_deleted_local_shard_is_reported(open_local, cache):
    shard = open_local().shard
    pq.write_table(TABLE[:5], shard.uri)
    with pytest.raises(InputError, match=r"train\.parquet has changed"):
        ShardReader(shard, cache)
    Path(shard.uri).unlink()
    with pytest.raises(InputError, match=r"train\.parquet: No such file"):
        ShardReader(shard, cache)


def test_a_large_row_group_is_read_a_few_pages_at_a_time(open_any, path, monkeypatch):
    monkeypatch.setattr(sparse_file, "MAX_FETCH_BYTES", 3_000_000)
    clips = [random.Random(row).randbytes(20_000) for row in range(1_000)]
    pq.write_table(pa.table({"audio": clips}), path, write_batch_size=8, use_dictionary=False)
    default_pool = pa.default_memory_pool()
    pa.set_memory_pool(POOL)
    try:
        for _ in range(3):
            assert open_any().read_audio(0, range(99, 1_000, 100), "audio") == clips[99::100]
    finally:
        pa.set_memory_pool(default_pool)
    assert 0 < POOL.max_memory() < 8_000_000
    assert POOL.bytes_allocated() == 0


def test_download_error_is_not_reported_as_corruption(hub, open_remote):
    reader = open_remote()
    hub.inject_fault(402)
    with pytest.raises(InputError, match=r"^Cannot read hf://.*download quota is exceeded"):
        reader.read_audio(0, [0], "audio")
