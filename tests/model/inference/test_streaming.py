"""A recording's outputs are independent of the other recordings and of the chunk boundaries."""

import io
import itertools
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.beep_model import BEEP_FRAMES, CPU_FLOAT32, save_beep_model, synthesize_beeps
from tests.support.models import (
    compute_output_features,
    make_frames,
    make_model_settings,
    make_network,
    make_noise_samples,
    synthesize_speech,
)
from triveni import InputError, Recogniser
from triveni.model.inference import chunking
from triveni.model.inference import recogniser as recogniser_module
from triveni.model.inference.streaming_encoder import (
    EncodedFrames,
    EncodedRecordingEnd,
    StreamingEncoder,
)
from triveni.pipeline.audio import encode_flac
from triveni.pipeline.batch import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE, count_frames


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return save_beep_model(tmp_path_factory.mktemp("beeps"))


@pytest.fixture
def recogniser(package):
    return Recogniser.load(package, compute=CPU_FLOAT32)


def get_start_frames(words):
    return [word.start * FRAME_RATE for word in words]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.sampled_from([0, 1, 159, 161, 639, 640, 641, 5000]), max_size=5)),
    st.integers(1, 9),
    st.integers(0, 4),
    st.sampled_from([0, chunking.TRAILING_SILENCE_SAMPLES]),
)
def test_chunks_contain_every_frame_once_and_only_the_last_is_short(
    sizes, min_frames, extra_frames, silence_samples
):
    recordings = [[np.ones(size, np.int16) for size in blocks] for blocks in sizes]
    counts, lengths, position = [], [], 0
    for parts, frame_offset, recorded_lengths in chunking.split_into_chunks(
        chunking.concatenate_recordings(recordings),
        min_frames,
        min_frames + extra_frames,
        silence_samples,
    ):
        assert recorded_lengths == [part.sum() for part in parts if isinstance(part, np.ndarray)]
        assert frame_offset == position
        lengths.append(0)
        for part in parts:
            if isinstance(part, chunking.RecordingEnd):
                counts.append(position)
                position = 0
            else:
                position += count_frames(len(part))
                lengths[-1] += count_frames(len(part))
    totals = map(sum, sizes)
    assert counts == [count_frames(n) and count_frames(n + silence_samples) for n in totals]
    assert all(
        min_frames <= length <= min_frames + extra_frames for length in lengths[:-1] if length
    )


def encode_clips(network, clips, size, is_static=False):
    """Yield each clip's log-probabilities, frame LID and posterior, from `size`-frame chunks."""
    encoder = StreamingEncoder(network, size if is_static else None)
    chunks = chunking.split_into_chunks(
        chunking.concatenate_recordings(np.array_split(clip, 5) for clip in clips), size, size
    )
    outputs = []
    for item in itertools.chain.from_iterable(map(encoder.encode_chunk, chunks)):
        if isinstance(item, EncodedFrames):
            outputs.append(item[:2])
        elif isinstance(item, EncodedRecordingEnd):
            yield *map(torch.cat, zip(*outputs, strict=True)), item.posterior
            outputs = []


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["v4+lid", "reader", "reader+live+adapters+lora"])
@pytest.mark.parametrize(("size", "is_static"), [(1, False), (7, False), (12, True), (64, True)])
def test_chunked_outputs_match_single_forward_pass(variant, size, is_static):
    network = make_network(settings=make_model_settings(variant, unfrozen_layers=1))
    clips = [
        synthesize_speech(1.7),
        make_noise_samples(size * FRAME_SAMPLES + 1),
        synthesize_speech(size / 17),
        make_noise_samples(1280),
    ]
    results = encode_clips(network, clips, size, is_static)
    for clip, (*actual, actual_posterior) in zip(clips, results, strict=True):
        frames = make_frames([clip])
        with torch.no_grad():
            states = network.run_adapted_layers(network.run_frozen_layers(frames), frames)
            valid_mask = torch.ones(1, len(frames), dtype=torch.bool)
            posterior = network.heads.utterance_lid.classify_utterances(
                states.lid_features[None], valid_mask
            ).softmax(1)
            expected = (
                network.heads.output(compute_output_features(network, frames)),
                states.frame_lid,
            )
        torch.testing.assert_close(tuple(actual), expected, atol=1e-4, rtol=0)
        assert actual_posterior == pytest.approx(posterior[0].tolist(), abs=1e-5)


@pytest.mark.parametrize("size", [13, 500])
def test_full_context_reader_splits_long_audio_at_pauses(size):
    reader = replace(make_model_settings().reader, longest_frames=100)
    network = make_network(settings=make_model_settings("reader", reader=reader))
    clip = make_noise_samples(160_000)
    for start in (10, 70, 160):  # The first pause is in the first third, so it is not used.
        clip[start * FRAME_SAMPLES :][: 8 * FRAME_SAMPLES] = 0
    [(actual, _, _)] = encode_clips(network, [clip], size)
    frames, heads = make_frames([clip]), network.heads
    with torch.no_grad():
        hidden = network.run_adapted_layers(network.run_frozen_layers(frames), frames).hidden_TD
        encoded = heads.apply_reader(hidden, [slice(0, 74), slice(74, 164), slice(164, 250)])
        torch.testing.assert_close(
            actual, heads.output(heads.output.project_features(encoded)), atol=1e-4, rtol=0
        )


@pytest.mark.slow
def test_chunk_boundaries_do_not_duplicate_drop_or_shift_words(recogniser, tmp_path):
    recogniser.chunk_frames = 100
    # Chunk boundaries fall before, at each frame of, and after a beep. The last beep is truncated.
    starts = [100 * index - index % (BEEP_FRAMES + 2) for index in range(1, 26)]
    samples = synthesize_beeps(starts, 2600)[: (starts[-1] + 3) * FRAME_SAMPLES - 300]
    (tmp_path / "long.flac").write_bytes(encode_flac(samples))
    transcript = recogniser.transcribe(tmp_path / "long.flac")
    assert get_start_frames(transcript.words) == pytest.approx(starts, abs=1.001)
    times = [time for word in transcript.words for time in (word.start, word.end)]
    assert times == sorted(times)
    assert times[-1] <= transcript.duration == len(samples) / SAMPLE_RATE
    assert [(span.language, span.text) for span in transcript.spans] == [("en", transcript.text)]


@pytest.mark.slow
def test_streaming_matches_offline_with_latency_under_one_second(recogniser):
    samples, block_durations_s = synthesize_beeps([25, 40, 53, 70, 82], 100), []

    def stream_blocks():
        buffer = np.zeros(1600, np.int16)
        for block in samples.reshape(-1, len(buffer)):
            block_durations_s.append(len(block) / SAMPLE_RATE)
            buffer[:] = block
            yield buffer

    streamed = [(word, sum(block_durations_s)) for word in recogniser.follow(stream_blocks())]
    words = recogniser.transcribe(samples).words
    assert len(words) == 5
    assert [(w.text, w.start, w.end) for w, _ in streamed] == [
        (w.text, w.start, w.end) for w in words
    ]
    assert max(elapsed_s - word.end for word, elapsed_s in streamed) <= 1


def test_paths_bytes_and_arrays_produce_the_same_words(recogniser, tmp_path):
    samples = synthesize_beeps([5, 30], 50)
    floats = samples / 32768
    soundfile.write(tmp_path / "a.wav", samples, SAMPLE_RATE)
    data = encode_flac(samples)
    stereo = np.stack([samples, samples])
    recordings = [tmp_path / "a.wav", str(tmp_path / "a.wav"), data, io.BytesIO(data), floats]
    recordings += [stereo, stereo.T, torch.from_numpy(floats)]
    results = recogniser.transcribe(recordings)
    results.append(recogniser.transcribe(soxr.resample(floats, 16_000, 44_100), sample_rate=44_100))
    assert [get_start_frames(transcript.words) for transcript in results] == [
        pytest.approx([5, 30])
    ] * 9

    outputs, empty = recogniser.log_probs([data, samples[:100]])
    assert outputs.log_probs_TV.shape == (50, len(recogniser.vocabulary))
    assert (outputs.frame_lid_TL.shape, outputs.posterior) == ((50, 2), [1])
    assert (len(empty.log_probs_TV), empty.posterior) == (0, [])


@pytest.mark.parametrize(
    "array", [np.zeros(9, int), np.zeros((2, 2, 9)), np.full(9, np.nan), np.full(9, 9000.0)]
)
def test_invalid_array_is_rejected(recogniser, array):
    with pytest.raises(InputError, match="array"):
        recogniser.transcribe(array)


def test_clip_shorter_than_one_frame_has_empty_transcript(recogniser):
    results = recogniser.transcribe([np.zeros(0, np.int16), np.ones(100, np.int16)])
    assert [(transcript.text, transcript.language) for transcript in results] == [("", None)] * 2


def test_truncated_recording_does_not_affect_other_recordings(recogniser, monkeypatch):
    monkeypatch.setattr("triveni.pipeline.audio.conversion.BLOCK_VALUES", 5000)
    recogniser.chunk_frames = 32
    valid = synthesize_beeps([5, 30], 50)
    truncated = encode_flac(synthesize_beeps(range(5, 200, 20), 200))[:-5000]
    before, error, after = recogniser.transcribe_each([valid, truncated, valid])
    assert isinstance(error, InputError)
    assert get_start_frames(before.words) == get_start_frames(after.words) == pytest.approx([5, 30])


def test_network_is_compiled_only_above_duration_threshold(recogniser, monkeypatch):
    compiled = []
    monkeypatch.setattr(recogniser_module, "COMPILE_THRESHOLD_FRAMES", 100)
    monkeypatch.setattr(recogniser.network, "compile_modules", lambda: compiled.append(True))
    recogniser.allow_compilation = True
    for count, expected in ((2, []), (4, [True])):
        transcripts = recogniser.transcribe([synthesize_beeps([9], 40)] * count)
        assert [transcript.text for transcript in transcripts] == ["a"] * count
        assert compiled == expected
