"""A live reader with a key-value cache gives the outputs of one pass, as early as it can."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.beep_model import CPU_FLOAT32
from tests.support.models import TINY_TOWER, make_model_settings, synthesize_speech
from tests.support.random_model import save_random_model
from triveni import Recogniser
from triveni.model.heads.reader import Reader
from triveni.model.inference.chunking import TRAILING_SILENCE_SAMPLES
from triveni.model.inference.reader_cache import ReaderCache
from triveni.model.settings import ReaderSettings, TowerSource
from triveni.pipeline.batch import count_frames

WIDTH = 16


def make_reader(**overrides):
    torch.manual_seed(0)
    reader_settings = ReaderSettings(width=WIDTH, blocks=3, heads=2, **overrides)
    reader = Reader(WIDTH, reader_settings, is_streaming=True).requires_grad_(False)
    for parameter in reader.parameters():
        parameter.normal_(std=0.3)
    return reader


def encode_stream(cache, x_TD, sizes):
    """Yield the outputs and the frame indices that each chunk completes, and then the rest."""
    chunks = zip(x_TD.split(sizes), torch.arange(len(x_TD)).split(sizes), strict=True)
    for chunk in [*chunks, None]:
        if chunk:
            cache.append_frames(None, *chunk)
        yield cache.pop_windows(is_last=chunk is None)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    sizes=st.lists(st.sampled_from([1, 2, 5, 23]), min_size=1, max_size=9),
    kernel=st.sampled_from([1, 4, 15]),
    history_frames=st.sampled_from([1, 6, 24]),
    lookahead_frames=st.sampled_from([0, 3, 12]),
)
def test_outputs_match_one_pass(sizes, kernel, history_frames, lookahead_frames):
    reader = make_reader(
        kernel=kernel, history_frames=history_frames, lookahead_frames=lookahead_frames
    )
    x_TD = torch.randn(sum(sizes), WIDTH)
    results = list(encode_stream(ReaderCache(reader), x_TD, sizes))
    counts = np.cumsum([sum(len(window.hidden_TD) for window in result) for result in results])
    assert counts.tolist() == [*np.maximum(np.cumsum(sizes) - lookahead_frames, 0), len(x_TD)]
    outputs, _, indices = zip(*(window for result in results for window in result), strict=True)
    assert torch.cat(indices).tolist() == list(range(len(x_TD)))
    expected = reader(x_TD, [slice(0, len(x_TD))])
    torch.testing.assert_close(torch.cat(outputs), expected, atol=1e-4, rtol=0)


def test_outputs_do_not_drift_after_a_week_of_audio():
    reader, x_TD = make_reader(), torch.randn(40, WIDTH)
    cache = ReaderCache(reader)
    for block_cache in cache._blocks:
        block_cache._position = 7 * 24 * 3600 * 25
    outputs = [window.hidden_TD for result in encode_stream(cache, x_TD, 5) for window in result]
    torch.testing.assert_close(torch.cat(outputs), reader(x_TD, [slice(0, 40)]), atol=1e-4, rtol=0)


@pytest.mark.slow
def test_follow_matches_transcribe_and_computes_each_frame_once(tmp_path):
    model_settings = make_model_settings("reader+live+lora", tower=TowerSource(name=TINY_TOWER))
    recogniser = Recogniser.load(save_random_model(tmp_path, model_settings), compute=CPU_FLOAT32)
    samples, frame_counts = synthesize_speech(2.4), []
    expected = [(word.text, word.start, word.end) for word in recogniser.transcribe(samples).words]
    last_projection = recogniser.network.heads.reader.blocks[-1].ask
    last_projection.register_forward_pre_hook(lambda _, inputs: frame_counts.append(len(inputs[0])))
    words = recogniser.follow(np.array_split(samples, 17))
    assert expected and [(word.text, word.start, word.end) for word in words] == expected
    assert sum(frame_counts) == count_frames(len(samples) + TRAILING_SILENCE_SAMPLES)
