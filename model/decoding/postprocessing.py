"""Post-process decoded words: normalize, convert number words to digits, then romanize."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from triveni.model.decoding.decoder import DecodedWord
from triveni.model.decoding.settings import ROMAN, Decoding
from triveni.model.scoring.normalization import normalize_for_scoring
from triveni.pipeline.text.numbers import PAUSE_TOKEN, NumberParser
from triveni.pipeline.text.romanization import romanize_text
from triveni.pipeline.text.scripts import ENGLISH

MAX_NUMBER_GAP_FRAMES = 20
"""The longest gap between two words of one number."""
FLUSH_TIMEOUT_FRAMES = 50
"""How long streaming buffers a word: the gap, one more word, and that word's commit delay."""
NUMBER_LANGUAGES = ("hi", ENGLISH)
"""Marathi shares only some of Hindi's number words, so its numbers would be half converted."""
_NON_NUMBER_TOKEN = "?"


class TextPostprocessor:
    """The post-processing state of one recording."""

    def __init__(self, settings: Decoding, *, streaming: bool) -> None:
        self._settings = settings
        self._timeout_frames = FLUSH_TIMEOUT_FRAMES if streaming else math.inf
        self._number_parser = NumberParser()
        self._pending: deque[DecodedWord] = deque()
        self._frame_count = self._last_stop_frame = 0

    def advance_frames(self, num_frames: int) -> None:
        """Count decoded frames towards the flush timeout."""
        self._frame_count += num_frames

    def process_words(
        self, words: Iterable[DecodedWord], *, is_last: bool
    ) -> Iterator[DecodedWord]:
        """Yield the processed words. A possibly incomplete number is buffered until it ends."""
        if self._settings.normalize:
            words = _transform_texts(words, normalize_for_scoring)
        if self._settings.digits:
            words = self._join_numbers(words, is_last)
        if self._settings.mode == ROMAN:
            words = _transform_texts(words, romanize_text)
        return iter(words)

    def _join_numbers(self, words: Iterable[DecodedWord], is_last: bool) -> Iterator[DecodedWord]:
        for word in words:
            if word.start_frame - self._last_stop_frame > MAX_NUMBER_GAP_FRAMES:
                yield from self._parse_word(PAUSE_TOKEN)
            self._pending.append(word)
            self._last_stop_frame = word.stop_frame
            token = word.text if word.language in NUMBER_LANGUAGES else _NON_NUMBER_TOKEN
            yield from self._parse_word(token)
        if is_last or self._frame_count - self._last_stop_frame > self._timeout_frames:
            yield from self._parse_word(PAUSE_TOKEN)

    def _parse_word(self, text: str) -> Iterator[DecodedWord]:
        for word_count, digits in self._number_parser.feed_word(text):
            group = [self._pending.popleft() for _ in range(word_count)]
            yield group[0]._replace(
                text=digits or group[0].text,
                stop_frame=group[-1].stop_frame,
                confidence=math.prod(word.confidence for word in group),
            )


def _transform_texts(
    words: Iterable[DecodedWord], transform: Callable[[str], str]
) -> Iterator[DecodedWord]:
    """Apply `transform` to each word's text, and drop the words that become empty."""
    return (word._replace(text=text) for word in words if (text := transform(word.text)))
