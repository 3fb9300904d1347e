"""Deterministic writers of Parquet shards, tar archives and zip archives."""

import gzip
import io
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq

ROW_GROUP_SIZE = 4


def make_audio_cell(clip, codec, path):
    return {"bytes": clip.encode_audio(codec), "path": path}


def write_parquet(path, rows, int32_columns=()):
    table = pa.Table.from_pylist(rows)
    fields = [f.with_type(pa.int32()) if f.name in int32_columns else f for f in table.schema]
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.cast(pa.schema(fields)), path, row_group_size=ROW_GROUP_SIZE)


def write_split(directory, split, rows, shard_count=1, *, total_shard_count=None, int32_columns=()):
    """Write `rows` as `shard_count` shards. `total_shard_count` is the real split's shard count."""
    for index in range(shard_count):
        shard = rows[index * len(rows) // shard_count : (index + 1) * len(rows) // shard_count]
        name = f"{split}-{index:05d}-of-{total_shard_count or shard_count:05d}.parquet"
        write_parquet(directory / name, shard, int32_columns)


def write_tar(path, members):
    """Write a tar. `members` maps each name to bytes, text, or a `TarInfo` without content."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as tar:
        for name, content in members.items():
            if isinstance(content, tarfile.TarInfo):
                tar.addfile(content.replace(name=name))
                continue
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    data = file.getvalue()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data, 1, mtime=0) if path.suffix == ".gz" else data)


def write_zip(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)


def join_lines(rows):
    return "".join(f"{row}\n" for row in rows)
