"""Every supported Parquet layout gives the same batches and clips, and others give an error."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from tests.support.local_loader import prepare_test_loader, take_batches
from tests.support.shards import make_numbered_clip, make_row
from triveni.errors import InputError
from triveni.pipeline import audio
from triveni.pipeline.prep.clips import read_clips
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.prep.split_keys import make_speaker_key
from triveni.pipeline.shards import shard_reader, sparse_file
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.listing import list_shards
from triveni.pipeline.shards.shard_reader import ShardReader

SECONDS = 0.5
TRAIN, TEST = (
    pa.Table.from_pylist([make_row(n, seconds=SECONDS, speaker_id=str(n // 3)) for n in numbers])
    for numbers in (range(9), range(6, 9))
)


def decode_clips(table):
    return [audio.decode_audio(clip["bytes"]) for clip in table["audio"].to_pylist()]


def replace_column(name, make_values):
    return lambda table: table.set_column(table.column_names.index(name), name, make_values(table))


def replace_audio(make_values):
    return replace_column("audio", make_values)


def add_rate_column(transform):
    return lambda table: transform(table).append_column("sampling_rate", [[16_000] * len(table)])


def convert_to_arrays(data_type, scale=1):
    return replace_audio(
        lambda t: pa.array([(s * scale).tolist() for s in decode_clips(t)], data_type)
    )


def get_audio_bytes(table):
    return table.flatten()["audio.bytes"]


def encode_dictionaries(table):
    plain = replace_audio(get_audio_bytes)(table)
    return pa.table({name: plain[name].dictionary_encode() for name in plain.column_names})


def cast_to_large_types(table):
    types = [pa.large_binary(), pa.large_string(), pa.string_view(), pa.float32()]
    schema = pa.schema(zip(table.column_names, types, strict=True))
    return replace_audio(get_audio_bytes)(table).cast(schema)


def prepare_tables(directory, train=TRAIN, test=TEST, root=None, **settings):
    for name, table in {"train": train, "test": test}.items():
        (directory / "data" / name).mkdir(parents=True, exist_ok=True)
        if table is not None:
            pq.write_table(table, directory / f"data/{name}/1.parquet")
    root = root(directory / "data") if root else directory / "data"
    stream, test = (
        {"name": name, "language": "en", "files": f"{root}/{name}", **settings}
        for name in ("train", "test")
    )
    return prepare_test_loader(directory, [stream], eval=[test])


def collect_outputs(loader):
    summary = loader.prep_directory.load_record(Summary)
    packs = [
        (p.utterances, p.samples.tobytes())
        for batch in take_batches(loader, 3)
        for p in batch.packs
    ]
    clips = read_clips(loader.prep_directory.get_clip_files(summary.eval["test"]))
    return summary.streams["train"].drops, packs, [(c.text, c.samples.tobytes()) for c in clips]


@pytest.fixture(scope="module")
def expected_outputs(tmp_path_factory):
    outputs = collect_outputs(prepare_tables(tmp_path_factory.mktemp("clean")))
    assert outputs[0] == {"eval_speaker": 3} and len(outputs[2]) == 3
    return outputs


VARIANTS = {
    "plain bytes in dictionaries": encode_dictionaries,
    "large types": cast_to_large_types,
    "a list of integers": add_rate_column(convert_to_arrays(pa.list_(pa.int64()))),
    "floats and their rate, with no duration": lambda table: replace_audio(
        lambda t: pa.array(
            [{"array": s / 32_768, "sampling_rate": 16_000} for s in decode_clips(t)]
        )
    )(table).drop_columns("duration"),
}


@pytest.mark.parametrize("transform", VARIANTS.values(), ids=VARIANTS)
def test_any_supported_layout_gives_the_same_outputs(tmp_path, expected_outputs, transform):
    assert (
        collect_outputs(prepare_tables(tmp_path, transform(TRAIN), transform(TEST)))
        == expected_outputs
    )


def test_recipe_sample_rate_applies_to_sample_arrays(tmp_path, expected_outputs):
    bare = convert_to_arrays(pa.list_(pa.float32(), 8000), 1 / 32_768)
    assert (
        collect_outputs(prepare_tables(tmp_path, bare(TRAIN), bare(TEST), sample_rate=16_000))
        == expected_outputs
    )


def test_speaker_exclusion_ignores_types_and_treats_nan_as_unknown(tmp_path):
    train = replace_column("speaker_id", lambda _: [[np.nan, None, 0, 1, 1, 1, 2, 2, 2.0]])(TRAIN)
    test = replace_column("speaker_id", lambda _: [[2, 2, None]])(TEST)
    test = replace_column("text", lambda _: [["other words"] * 3])(test)
    statistics = (
        prepare_tables(tmp_path, train, test).prep_directory.load_record(Summary).streams["train"]
    )
    assert (statistics.drops, statistics.unknown_speaker_rows) == ({"eval_speaker": 3}, 2)


def test_equal_numeric_speaker_ids_have_one_key():
    for spellings in ([12, 12.0, "12", "012", "12.00", b"12"], [-3, -3.0, "-03"]):
        assert len({make_speaker_key("", value) for value in spellings}) == 1
    assert make_speaker_key("", 12.5) != make_speaker_key("", 12) != make_speaker_key("", -12)
    assert not any(make_speaker_key("", value) for value in (None, np.nan, "<NA>", " "))


def test_empty_shards_and_row_groups_change_nothing(tmp_path, expected_outputs):
    for name, table in {"train": TRAIN, "test": TEST}.items():
        (directory := tmp_path / "data" / name).mkdir(parents=True)
        pq.write_table(pa.table({}), directory / "0.parquet")
        pq.write_table(pa.table({"audio": [], "text": []}), directory / "2.parquet")
        with pq.ParquetWriter(directory / "1.parquet", table.schema) as writer:
            for part in (table[:0], table, table[:0]):
                writer.write_table(part)
    assert collect_outputs(prepare_tables(tmp_path, None, None)) == expected_outputs


def test_large_row_group_is_buffered_in_parts_with_the_same_outputs(
    tmp_path, expected_outputs, hub, monkeypatch
):
    def upload_directory(directory):
        hub.add_repo("org/speech", directory)
        return "hf://datasets/org/speech"

    def read_audio(reader, group, rows, column, original=ShardReader.read_audio, **options):
        read_sizes.append(len(rows))
        return original(reader, group, rows, column, **options)

    read_sizes = []
    monkeypatch.setattr(ShardReader, "read_audio", read_audio)
    monkeypatch.setattr(shard_reader, "MAX_BUFFERED_AUDIO_BYTES", 35_000)
    monkeypatch.setattr(sparse_file, "MAX_FETCH_BYTES", 50_000)
    assert collect_outputs(prepare_tables(tmp_path, root=upload_directory)) == expected_outputs
    assert max(read_sizes) == 2
    assert (
        max(request.byte_range[1] - request.byte_range[0] for request in hub.get_requests("cdn"))
        == 50_000
    )


def open_table(directory, table):
    pq.write_table(table, directory / "a.parquet")
    return ShardReader(*list_shards(str(directory)), RangeCache(directory / "cache", 0))


def convert_to_paths(data_type):
    struct = pa.struct({"bytes": data_type, "path": pa.string()})
    return replace_audio(lambda t: pa.array([{"path": "a.wav"}] * len(t), struct))


INVALID_LAYOUTS = {
    "null bytes": (convert_to_paths(pa.binary()), "has no bytes.*triveni import"),
    "untyped bytes": (convert_to_paths(pa.null()), "does not hold audio.*triveni import"),
    "paths": (replace_audio(lambda t: t["text"]), "but string.*triveni import"),
    "no rate": (convert_to_arrays(pa.list_(pa.int16())), "their sample rate is unknown"),
    "unscaled": (add_rate_column(convert_to_arrays(pa.list_(pa.float32()))), "unknown scale"),
    "32 bits": (
        add_rate_column(convert_to_arrays(pa.list_(pa.int32()), np.int32(65_536))),
        "unknown scale",
    ),
    "rounded ids": (
        replace_column("speaker_id", lambda t: pa.array([2.0**24] * len(t), pa.float32())),
        "lost digits",
    ),
    "a misspelt column": (lambda t: t.rename_columns({"text": "TEXT"}), "Did you mean 'TEXT'"),
}


@pytest.mark.parametrize("role", ["train", "test"])
@pytest.mark.parametrize(("transform", "cause"), INVALID_LAYOUTS.values(), ids=INVALID_LAYOUTS)
def test_invalid_layout_is_reported(tmp_path, transform, cause, role):
    with pytest.raises(InputError, match=cause):
        prepare_tables(tmp_path, **{role: transform(TEST)})


def test_array_decodes_like_its_file_and_invalid_arrays_affect_only_their_rows(tmp_path):
    valid = make_numbered_clip(1, SECONDS) / np.float32(32_768)
    soundfile.write(file := io.BytesIO(), valid, 8_000, "FLOAT", format="WAV")
    invalid = [([0.1, np.nan], 8e3), ([0.1, None], 8e3), ([900], 8e3)]
    invalid += [([0.1], rate) for rate in (None, np.nan, np.inf, 0, 16)]
    clips, rates = zip((valid.tolist(), 8e3), ([], 8e3), (None, 8e3), *invalid, strict=True)
    table = pa.table({"audio": pa.array(clips, pa.large_list(pa.float32())), "sample_rate": rates})
    encoded, empty, null, *rest = open_table(tmp_path, table).read_audio(
        0, range(len(table)), "audio"
    )
    assert audio.decode_audio(encoded).tolist() == audio.decode_audio(file.getvalue()).tolist()
    assert empty is null is None
    for data in rest:
        with pytest.raises(audio.AudioDecodeError):
            audio.decode_audio(data)
