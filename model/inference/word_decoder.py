"""Turn the encoder events of one recording into timed words, and those into a transcript."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from triveni.model.decoding.decoder import DecodedWord, Decoder
from triveni.model.decoding.postprocessing import TextPostprocessor
from triveni.model.inference.non_speech_filter import NonSpeechFilter
from triveni.model.inference.streaming_encoder import (
    EncodedFrames,
    EncodedRecordingEnd,
    EncoderEvent,
)
from triveni.model.inference.transcript import Transcript, Word
from triveni.pipeline.batch import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE


class WordDecoder:
    """The search, non-speech filter and post-processing state of one recording."""

    def __init__(self, decoder: Decoder, *, streaming: bool) -> None:
        self._language_rules = decoder.language_rules
        self._stream = decoder.create_stream(streaming=streaming)
        self._speech_filter = NonSpeechFilter()
        self._postprocessor = TextPostprocessor(decoder.settings, streaming=streaming)
        self._end_event: EncodedRecordingEnd | None = None
        self._sample_count = 0

    def decode_event(self, event: EncoderEvent) -> list[Word]:
        """Return the words that `event` makes final."""
        if isinstance(event, np.ndarray):
            self._speech_filter.append_samples(event)
            self._sample_count += len(event) - len(event) % FRAME_SAMPLES
            return []
        if isinstance(event, EncodedFrames):
            self._postprocessor.advance_frames(len(event.frame_lid_TL))
            words = self._stream.decode_log_probs(*event)
        else:
            self._end_event, self._sample_count = event, event.end.num_samples
            words = self._stream.flush_words(event.posterior) if event.posterior else []
        is_last = self._end_event is not None
        speech_words = self._speech_filter.filter_words(words, is_last=is_last)
        return list(
            map(
                self._convert_word, self._postprocessor.process_words(speech_words, is_last=is_last)
            )
        )

    def _convert_word(self, word: DecodedWord) -> Word:
        """Convert frames to seconds, limited to the recording: pieces may be emitted after it."""
        duration_s = self._sample_count / SAMPLE_RATE
        start, end = (min(f / FRAME_RATE, duration_s) for f in (word.start_frame, word.stop_frame))
        return Word(word.text, start, end, word.confidence, word.language)

    def build_transcript(self, words: Sequence[Word]) -> Transcript:
        """Return the transcript of `words`. The recording's end event must have been decoded."""
        assert self._end_event is not None
        duration = self._end_event.end.num_samples / SAMPLE_RATE
        # A model without LID has a uniform posterior, so the word counts break the tie.
        posterior = dict(zip(self._language_rules.codes, self._end_event.posterior, strict=False))
        word_counts = Counter(word.language for word in words)
        detected = max(posterior, key=lambda c: (posterior[c], word_counts[c]), default=None)
        return Transcript(tuple(words), self._language_rules.forced_language or detected, duration)
