"""Shards, imports, files and live input decode the same bytes to the same samples."""

import functools
import http.server
import io
import os
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile

from tests.support.audio_files import (
    FORMATS,
    SPEECH_SAMPLES,
    create_defective_files,
    encode_formats,
    encode_wav,
    set_wav_data_size,
    zero_byte_range,
)
from tests.support.local_loader import prepare_test_loader, take_batches
from tests.support.shards import get_clip_numbers, make_numbered_clip, make_row, write_shard
from triveni.errors import InputError
from triveni.jobs.importing.clip_extraction import extract_clips
from triveni.pipeline import audio
from triveni.pipeline.audio.decoder import stream_file
from triveni.pipeline.audio.legacy import decode_version_1
from triveni.pipeline.audio.live import LiveSource
from triveni.pipeline.manifests.entries import ManifestEntry

INEXACT_FROM_LIVE_PIPE = ("a.ogg", "a.opus", "mono.mp3", "stereo.mp3")
"""libsndfile's Ogg decoders, and trimming an MP3's end padding, need a seekable file."""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return encode_formats(tmp_path_factory.mktemp("formats"))


def concatenate_blocks(blocks):
    return np.concatenate(list(blocks))


@contextmanager
def open_pipe(data, chunk_bytes=1001):
    """Return the path of a pipe that receives `data` in small writes."""
    read_descriptor, write_descriptor = os.pipe()

    def write_chunks():
        with suppress(BrokenPipeError), os.fdopen(write_descriptor, "wb", 0) as pipe:
            for start in range(0, len(data), chunk_bytes):
                pipe.write(data[start : start + chunk_bytes])

    threading.Thread(target=write_chunks, daemon=True).start()
    try:
        yield f"/dev/fd/{read_descriptor}"
    finally:
        os.close(read_descriptor)


def import_clip(path, **fields):
    entry = ManifestEntry(
        manifest_path="manifest.csv", line_number=1, resolved_audio_path=str(path), **fields
    )
    [(_, data, _)] = extract_clips([entry])
    return audio.decode_audio(data)


def assert_all_paths_match(data, expected, directory, *, has_live_pipe=True):
    (path := directory / "clip").write_bytes(data)
    results = {
        "shard": audio.decode_audio(data),
        "import": import_clip(path),
        "import of a segment": np.r_[expected[:160], import_clip(path, start_s=0.01)],
        "file": audio.load_audio(path),
        "live file": concatenate_blocks(LiveSource(str(path), {})),
    }
    with open_pipe(data) as pipe:
        results["pipe"] = audio.load_audio(pipe)
    if has_live_pipe:
        with open_pipe(data) as pipe:
            results["live pipe"] = concatenate_blocks(LiveSource(pipe, {}))
    for name, samples in results.items():
        np.testing.assert_array_equal(samples, expected, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_ordinary_audio_decodes_on_every_path_as_version_1_did(files, tmp_path, name):
    expected = decode_version_1(files[name], max_seconds=10)
    has_live_pipe = name not in (*INEXACT_FROM_LIVE_PIPE, "a.m4a")  # Its index is at the end.
    assert_all_paths_match(files[name], expected, tmp_path, has_live_pipe=has_live_pipe)


def test_defective_files_decode_to_original_samples_on_every_path(files, tmp_path, subtests):
    for name, (data, expected) in create_defective_files(files).items():
        with subtests.test(name):
            assert_all_paths_match(data, expected, tmp_path)


@pytest.mark.parametrize("name", INEXACT_FROM_LIVE_PIPE)
def test_a_live_pipe_differs_only_by_end_padding_or_codec_implementation(files, name):
    expected = audio.decode_audio(files[name])
    with open_pipe(files[name]) as pipe:
        samples = concatenate_blocks(LiveSource(pipe, {}))
    assert len(samples) == pytest.approx(len(expected), abs=512)
    assert np.corrcoef(samples[:40_000], expected[:40_000])[0, 1] > 0.95
    if name.endswith(".mp3"):
        np.testing.assert_array_equal(samples[:47_000], expected[:47_000])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("mulaw.wav", {}),
        ("bare.mp3", {}),
        ("a.opus", {}),
        ("s16.wav", {"f": "s16le", "ar": "16000"}),
    ],
)
def test_live_source_yields_before_eof_and_stops_on_interrupt(files, name, options):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(read_descriptor, "rb"), os.fdopen(write_descriptor, "wb", 0) as pipe:
        pipe.write(files[name][: len(files[name]) // 2])
        source, sample_count = LiveSource(f"/dev/fd/{read_descriptor}", options), 0
        (watchdog := threading.Timer(30, source.handle_interrupt)).start()
        for samples in source:
            sample_count += len(samples)
            if sample_count > 16_000:
                source.handle_interrupt()
        watchdog.cancel()
    assert 16_000 < sample_count < 30_000


def test_urls_and_raw_input_use_the_same_track_and_conversion(files, tmp_path):
    inverted = np.stack([SPEECH_SAMPLES, -SPEECH_SAMPLES], axis=1)
    (tmp_path / "raw").write_bytes(inverted.tobytes())
    options = {"f": "s16le", "ar": "8000", "ac": "2"}
    np.testing.assert_array_equal(
        concatenate_blocks(LiveSource(str(tmp_path / "raw"), options)),
        concatenate_blocks(audio.stream_audio(SPEECH_SAMPLES, 8000)),
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            for name in ("tracks.mka", "gap.mka"):
                (tmp_path / name).write_bytes(files[name])
                samples = concatenate_blocks(LiveSource(f"{url}/{name}", {}))
                np.testing.assert_array_equal(
                    samples, audio.decode_audio(files[name]), err_msg=name
                )
            with pytest.raises(InputError, match="404"):
                list(LiveSource(f"{url}/missing.wav", {}))
        finally:
            server.shutdown()


@pytest.mark.parametrize("name", ["gap.mka", "gap.opus"])
def test_a_timestamp_gap_becomes_silence(files, tmp_path, name):
    samples = audio.decode_audio(files[name])
    assert len(samples) == pytest.approx(5 * 16_000, abs=20)
    assert not samples[2 * 16_000 : 3 * 16_000].any()
    assert_all_paths_match(files[name], samples, tmp_path)


def test_padded_and_chained_files_are_read_to_the_end(files, tmp_path):
    padded = files["mono.mp3"] + bytes(2000)
    np.testing.assert_array_equal(
        audio.decode_audio(padded)[:48_000], audio.decode_audio(files["mono.mp3"])
    )
    assert_all_paths_match(padded, audio.decode_audio(padded), tmp_path)
    chained_streams = [files["a.ogg"], files["a.opus"], files["a.opus"]]
    expected = concatenate_blocks(map(audio.decode_audio, chained_streams))
    assert_all_paths_match(
        b"".join(chained_streams) + b"TAG" * 50, expected, tmp_path, has_live_pipe=False
    )


def test_concatenated_flac_files_are_read_to_the_end(files, tmp_path):
    parts = [files["long.flac"], files["a.flac"], files["mono.flac"]]
    expected = concatenate_blocks(map(audio.decode_audio, parts))
    assert_all_paths_match(b"".join(parts), expected, tmp_path, has_live_pipe=False)


@pytest.mark.parametrize("suffix", ["m4a", "aac", "mp3", "flac", "opus", "webm"])
def test_corrupt_packets_become_silence_and_preserve_timestamps(files, tmp_path, caplog, suffix):
    clean_data = files[f"long.{suffix}"]
    data = zero_byte_range(clean_data, len(clean_data) // 2, 300)
    clean, samples = audio.decode_audio(clean_data), audio.decode_audio(data)
    assert len(samples) == pytest.approx(len(clean), abs=1600)
    assert_all_paths_match(data, samples, tmp_path, has_live_pipe=False)
    if suffix != "webm":  # Its demuxer skips to the next cluster without an error.
        assert "clip is partly corrupt" in caplog.text
        with pytest.raises(audio.AudioDecodeError, match="corrupt"):
            audio.decode_audio(data, strict=True)


@pytest.mark.parametrize("name", ["long.m4a", "long.mp3", "long.flac", "long.opus", "a.webm"])
def test_a_file_that_is_largely_corrupt_is_rejected(files, name):
    data = bytearray(files[name])
    length = len(data) // 3
    data[length : 2 * length] = np.random.default_rng(0).bytes(length)
    with pytest.raises(audio.AudioDecodeError, match="over 10%"):
        audio.decode_audio(bytes(data))


def test_a_truncated_wav_is_rejected_in_a_shard_too():
    with pytest.raises(audio.AudioDecodeError, match="truncated"):
        audio.decode_audio(encode_wav(SPEECH_SAMPLES)[:50_000])


@pytest.mark.parametrize("seed", range(10))
def test_any_understated_wav_size_gives_all_samples(seed):
    rng = np.random.default_rng(seed)
    subtype = rng.choice(["PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW"])
    wav = encode_wav(np.tile(SPEECH_SAMPLES[:20_000, None] / 32768, rng.integers(1, 4)), subtype)
    data = set_wav_data_size(wav, rng.integers(1, len(wav) // 2))
    with open_pipe(data, rng.integers(7, 5000)) as pipe:
        np.testing.assert_array_equal(
            concatenate_blocks(LiveSource(pipe, {})), audio.decode_audio(wav)
        )
    np.testing.assert_array_equal(audio.decode_audio(data), audio.decode_audio(wav))


def test_the_quiet_start_of_live_floats_on_the_int16_scale_is_not_clipped():
    wav = encode_wav(SPEECH_SAMPLES.astype(np.float32), "FLOAT")
    file = io.BytesIO(wav)
    pipe = SimpleNamespace(seekable=lambda: False, read=lambda size: file.read(min(size, 64)))
    np.testing.assert_array_equal(
        concatenate_blocks(stream_file(pipe, "-", None, is_live=True)), SPEECH_SAMPLES
    )


def test_opposite_dc_offsets_are_not_an_inverted_channel():
    quiet = SPEECH_SAMPLES // 16
    stereo = np.stack([quiet + 5000, quiet - 5000], axis=1)
    np.testing.assert_array_equal(audio.decode_audio(encode_wav(stereo)), quiet)


@pytest.mark.parametrize("format", ["WAV", "FLAC", "AIFF"])
def test_selected_channel_equals_mono_input(tmp_path, format):
    stereo = np.stack([SPEECH_SAMPLES, SPEECH_SAMPLES[::-1]], axis=1)
    soundfile.write(path := tmp_path / "call", stereo, 8000, "PCM_16", format=format)
    for channel in range(2):
        expected = concatenate_blocks(audio.stream_audio(stereo[:, channel], 8000))
        np.testing.assert_array_equal(
            concatenate_blocks(audio.stream_audio(path, channel=channel)), expected
        )
        np.testing.assert_array_equal(
            concatenate_blocks(LiveSource(str(path), {}, channel)), expected
        )
        np.testing.assert_array_equal(import_clip(path, channel=channel), expected)
    with pytest.raises(InputError, match="no channel 2"):
        list(audio.stream_audio(path, channel=2))


def write_defective_stream(directory):
    """Rows 0 to 2 decode to other lengths, or are dropped for other reasons, in version 1."""
    wavs = [encode_wav(make_numbered_clip(number, 2)) for number in range(3)]
    clips = [set_wav_data_size(wavs[0], 32_000), set_wav_data_size(wavs[1], 0), wavs[2][:40_000]]
    clips += [encode_wav(make_numbered_clip(number, 1)) for number in range(3, 20)]
    rows = [make_row(n, audio={"bytes": data, "path": "a.wav"}) for n, data in enumerate(clips)]
    files = write_shard(directory / "talk.parquet", rows)
    return [{"name": "talk", "language": "en", "files": files}]


def collect_lengths(batches):
    return {
        number: utterance.num_samples
        for batch in batches
        for pack in batch.packs
        for number, utterance in zip(get_clip_numbers(pack), pack.utterances, strict=True)
        if number < 3
    }


def test_a_run_keeps_the_decoder_version_that_it_was_prepared_with(tmp_path):
    loader = prepare_test_loader(tmp_path, write_defective_stream(tmp_path))
    assert collect_lengths(take_batches(loader, 10)) == {0: 32_000, 1: 32_000}

    summary = (summary_file := loader.prep_directory.store / "summary.json").read_json()
    del summary["decoder_version"]
    summary_file.write_json(summary)
    assert collect_lengths(take_batches(loader, 10)) == {0: 16_000, 2: 19_978}
