"""Input that exceeds a limit is rejected, in a process with too little memory to expand it."""

import gzip
import json
import subprocess
import sys
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.processes import REPOSITORY_ROOT
from tests.support.shards import make_row
from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.shards import shard_reader
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import list_shards

MEMORY_LIMITED_SCRIPT = """
import json, resource, sys, psutil
from pathlib import Path
from types import SimpleNamespace
from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.archives.members import read_members
from triveni.pipeline.prep.eval_index import index_eval_shard
from triveni.pipeline.settings import Source
from triveni.pipeline.shards import shard_reader
from triveni.pipeline.shards.listing import list_shards

def read_file(path):
    if path.suffix == ".flac":
        return audio.decode_audio(path.read_bytes(), max_seconds=audio.MAX_CLIP_SECONDS)
    if path.suffix == ".gz":
        size, file = path.stat().st_size, path.open("rb")
        download = SimpleNamespace(archive=path, directory=None, size=size, open=lambda: file)
        return list(read_members(download, bool))
    [shard] = list_shards(str(path))
    index_eval_shard(Source(name="a", language="en", files="a"), 1, None, shard)
    reader = shard_reader.ShardReader(shard, None)
    reader.read_audio(0, range(reader.row_group_sizes[0]), "audio")

shard_reader.RATIO_EXEMPT_BYTES = 8 << 20
cap = psutil.Process().memory_info().vms + (200 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
messages = {}
for path in Path(sys.argv[1]).iterdir():
    try:
        read_file(path)
    except InputError as error:
        messages[path.stem] = str(error)
print(json.dumps(messages))
"""
EXPECTED_MESSAGES = {
    "clip": "longer than 3600 s",
    "archive": "20 times its size",
    "transcript": "more than 500,000 characters",
    "page": "20 times its size",
    "samples": "20 times its size",
    "repeated_audio": "20 times its size",
    "repeated_text": "20 times its size",
    "rows": "more than 2,000,000 rows",
}


def make_repeated_array(value, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [value])


def write_decompression_bombs(directory):
    flac = bytearray(audio.encode_flac(np.zeros(100, np.int16)))
    flac[22:26] = b"\xff" * 4  # The header's count of samples.
    (directory / "clip.flac").write_bytes(flac)
    (member := tarfile.TarInfo("zeros")).size = 1 << 30
    zeros = gzip.compress(bytes(1 << 20))
    (directory / "archive.gz").write_bytes(gzip.compress(member.tobuf()) + zeros * 1024)
    silence = pa.ListArray.from_arrays([0, 2 << 20], np.zeros(2 << 20, np.int16))
    for name, columns in {
        "transcript": {"audio": [b"a"], "text": ["a " * 300_000]},
        "page": {"audio": [bytes(16 << 20)], "text": ["a"]},
        "samples": {"audio": silence, "text": ["a"], "sampling_rate": [16_000]},
        "repeated_audio": {
            "audio": make_repeated_array(bytes(1 << 20), 4096),
            "text": ["a"] * 4096,
        },
        "repeated_text": {
            "audio": [b"a"] * 4096,
            "text": make_repeated_array("a" * (1 << 20), 4096),
        },
        "rows": {
            "audio": make_repeated_array(b"a", 2_000_001),
            "text": make_repeated_array("a", 2_000_001),
        },
    }.items():
        options = {"compression": "zstd", "store_schema": False, "write_statistics": False}
        pq.write_table(pa.table(columns), directory / f"{name}.parquet", **options)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS")
def test_decompression_bombs_are_rejected_under_a_memory_limit(tmp_path, monkeypatch):
    write_decompression_bombs(tmp_path)
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")  # The others reserve a gigabyte.
    output = subprocess.check_output(
        [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, tmp_path], cwd=REPOSITORY_ROOT
    )
    messages = json.loads(output)
    for name, cause in EXPECTED_MESSAGES.items():
        assert cause in messages[name], name


def test_oversized_row_group_is_rejected_from_the_footer(tmp_path, monkeypatch):
    pq.write_table(pa.Table.from_pylist([make_row(0)]), tmp_path / "a.parquet")
    monkeypatch.setattr(shard_reader, "MAX_ROW_GROUP_BYTES", 1000)
    reader = shard_reader.ShardReader(*list_shards(str(tmp_path)), RangeCache(tmp_path, 0))
    with pytest.raises(InputError, match="row_group_size=100"):
        reader.get_audio_chunk_sizes("audio")
