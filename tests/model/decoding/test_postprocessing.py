"""Post-processing applies the options, preserves times, and buffers only incomplete numbers."""

import itertools
import time

import numpy as np
import pytest

from tests.support.decoding import join_word_texts
from triveni import Decoding, InputError
from triveni.model.decoding.decoder import DecodedWord
from triveni.model.decoding.postprocessing import (
    FLUSH_TIMEOUT_FRAMES,
    MAX_NUMBER_GAP_FRAMES,
    TextPostprocessor,
)
from triveni.model.inference.chunking import RecordingEnd
from triveni.model.inference.streaming_encoder import EncodedRecordingEnd
from triveni.model.inference.timing import RtfMeter
from triveni.model.inference.transcript import Transcript


def make_words(text, start=0, language="hi"):
    times = zip(text.split(), itertools.count(start, 10))
    return [DecodedWord(word, frame, frame + 8, 0.5, language) for word, frame in times]


def postprocess_words(words, **settings):
    postprocessor = TextPostprocessor(Decoding(**settings), streaming=False)
    return list(postprocessor.process_words(words, is_last=True))


def test_number_spans_its_words_and_multiplies_their_confidences():
    assert postprocess_words(make_words("कुल दो सौ बीस रुपये"), digits=True, mode="roman") == [
        DecodedWord("kul", 0, 8, 0.5, "hi"),
        DecodedWord("220", 10, 38, 0.125, "hi"),
        DecodedWord("rupaye", 40, 48, 0.5, "hi"),
    ]


def test_numbers_end_at_pauses_and_skip_unsupported_languages():
    for gap, expected in ((MAX_NUMBER_GAP_FRAMES, "220"), (MAX_NUMBER_GAP_FRAMES + 1, "200 20")):
        words = make_words("दो सौ") + make_words("बीस", 18 + gap)
        assert join_word_texts(postprocess_words(words, digits=True)) == expected
    marathi_words = make_words("दोन हजार", language="mr")
    assert join_word_texts(postprocess_words(marathi_words, digits=True)) == "दोन हजार"


def test_normalization_precedes_digit_conversion_and_drops_empty_words():
    words = make_words("२५ \u0640 ढाई किलो")
    assert join_word_texts(postprocess_words(words, normalize=True, digits=True)) == "25 2.5 किलो"
    assert postprocess_words(words) == words


@pytest.mark.parametrize(("streaming", "expected"), [(True, "200"), (False, "")])
def test_incomplete_number_is_buffered_and_times_out_only_when_streaming(streaming, expected):
    postprocessor = TextPostprocessor(Decoding(digits=True), streaming=streaming)
    postprocessor.advance_frames(48)
    words = make_words("बीस लोग और दो सौ")
    assert join_word_texts(postprocessor.process_words(words, is_last=False)) == "20 लोग और"
    postprocessor.advance_frames(FLUSH_TIMEOUT_FRAMES)
    assert not list(postprocessor.process_words([], is_last=False))
    postprocessor.advance_frames(1)
    assert join_word_texts(postprocessor.process_words([], is_last=False)) == expected


def test_mode_selects_native_or_mixed_output():
    modes = [Decoding(mode=mode) for mode in (None, "native", "mixed", "roman")]
    uses_native = [mode.uses_native_output(has_native=True) for mode in modes]
    assert uses_native == [True, True, False, False]
    assert Decoding(decode="lm").uses_native_output(has_native=True)
    assert not Decoding(decode="lm", mode="roman").uses_native_output(has_native=False)
    with pytest.raises(InputError, match="--mode native"):
        Decoding(decode="lm", mode="roman").uses_native_output(has_native=True)


def test_rtf_divides_chunk_time_by_length_and_excludes_consumer_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    one_second, end = np.zeros(16_000), EncodedRecordingEnd(RecordingEnd(0), [])

    def encode_chunks():
        for events in ([one_second, end, one_second, one_second], [one_second, end]):
            now[0] += 3
            yield events

    def decode_events(events):
        duration = 0
        for item in events:
            if item is end:
                yield Transcript((), None, duration)
                duration = 0
            else:
                now[0], duration = now[0] + 0.5, duration + 1

    meter, results = RtfMeter(), []
    for transcript in meter.attach_rtf(decode_events(meter.time_chunks(encode_chunks()))):
        now[0] += 100
        results.append(transcript)
    assert [result.rtf for result in results] == pytest.approx([1.5, (2 + 3 + 1.5) / 3], rel=1e-3)
    assert results[0] == Transcript((), None, 1)
