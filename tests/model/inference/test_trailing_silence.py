"""A piece that is emitted after a recording's end is transcribed, and timed within it."""

import numpy as np
import pytest
import torch

from tests.support.beep_model import CPU_FLOAT32, save_beep_model, synthesize_beeps
from triveni import Recogniser
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE

RECORDED_FRAMES = 30


@pytest.fixture(scope="module")
def transcribers(tmp_path_factory):
    """The offline and streaming paths of a model that emits "a" 4 frames after the recording."""
    package = save_beep_model(tmp_path_factory.mktemp("beeps"))
    recogniser = Recogniser.load(package, compute=CPU_FLOAT32)
    frame_count = 0

    def emit_late_piece(module, inputs, logits_TS):
        nonlocal frame_count
        is_late_T = frame_count + torch.arange(len(logits_TS)) == RECORDED_FRAMES + 4
        frame_count = (frame_count + len(logits_TS)) % (RECORDED_FRAMES + 8)
        return 30.0 * torch.stack([~is_late_T, is_late_T], 1)

    recogniser.network.heads.output.script.register_forward_hook(emit_late_piece)
    return [
        lambda samples: list(recogniser.transcribe(samples).words),
        lambda samples: list(recogniser.follow(np.array_split(samples, 7))),
    ]


def test_late_word_is_kept_and_ends_with_the_recording(transcribers):
    samples = synthesize_beeps([RECORDED_FRAMES - 4], RECORDED_FRAMES)[:-100]
    for transcribe_words in transcribers:
        [word] = transcribe_words(samples)
        assert (word.text, word.end) == ("a", len(samples) / SAMPLE_RATE)
        assert word.start <= word.end


def test_end_of_stationary_noise_is_not_mistaken_for_speech(transcribers):
    noise = np.random.default_rng(0).normal(0, 0.1, RECORDED_FRAMES * FRAME_SAMPLES)
    assert [transcribe_words(noise) for transcribe_words in transcribers] == [[], []]
