"""Align a recording with its transcript. Axes: T frames."""

import itertools
import statistics
import tempfile
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from triveni.errors import InputError
from triveni.model.alignment.anchors import find_anchors
from triveni.model.alignment.emissions import EmissionStore
from triveni.model.alignment.result import Alignment, Segment, TimeSpan
from triveni.model.alignment.search import find_matches
from triveni.model.alignment.segmentation import find_segments
from triveni.model.alignment.text import TranscriptWord, encode_word
from triveni.model.alignment.timing import compute_levels, correct_times, estimate_delay
from triveni.model.alignment.viterbi import Match, Target
from triveni.model.decoding.pieces import Float32Array
from triveni.model.inference.streaming_encoder import (
    EncodedFrames,
    EncodedRecordingEnd,
    EncoderEvent,
)
from triveni.model.inference.transcript import Word
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE
from triveni.pipeline.text.scripts import LATIN, LanguageTable
from triveni.pipeline.text.vocabulary import BLANK_ID, Vocabulary

MIN_ENCODABLE_FRACTION = 0.25
MAX_UNTRANSCRIBED_PAUSE_FRAMES = FRAME_RATE
"""Spans of untranscribed speech that are closer than this are reported as one."""


class Aligner:
    """Aligns one transcript.

    Args:
        words: The transcript.
        vocabulary: The vocabulary of the network's output.
        languages: The model's languages, in the order of its LID outputs.
        language: The code of the spoken language. None selects among those of each word's script.

    Raises:
        InputError: The model can spell too few of the words.
    """

    def __init__(
        self,
        words: Sequence[TranscriptWord],
        vocabulary: Vocabulary,
        languages: LanguageTable,
        language: str | None = None,
    ) -> None:
        self._words, self._vocabulary = words, vocabulary
        self._languages, self._language = languages, language
        self._targets = [
            Target(
                encode_word(word, vocabulary), word.is_sentence_start, word.follows_unknown_speech
            )
            for word in words
        ]
        encoded = [target.piece_ids for target in self._targets if target.piece_ids]
        if not encoded or len(encoded) < MIN_ENCODABLE_FRACTION * len(words):
            raise InputError(
                f"The model can spell only {len(encoded):,} of the transcript's {len(words):,} "
                f"words. Its scripts are {', '.join(vocabulary.scripts)}. Use a model of the "
                "transcript's language, and write numbers as words."
            )
        self._scripts = {vocabulary.script_by_id[piece] for ids in encoded for piece in ids}

    def align_events(self, events: Iterable[EncoderEvent]) -> Alignment:
        """Align the encoder events of one recording. Raise its `InputError`, if it has one."""
        with tempfile.TemporaryFile() as file:
            emissions = EmissionStore(file, self._vocabulary, self._scripts)
            levels_T, end_event = _store_events(events, emissions)
            greedy_path_T = emissions.compute_greedy_path()
            texts = [word.normalized_text for word in self._words]
            anchors = find_anchors(greedy_path_T, self._vocabulary.pieces, texts)
            matches = list(find_matches(emissions, self._targets, anchors))
        delay = estimate_delay(greedy_path_T != BLANK_ID, levels_T)
        matches = correct_times(matches, delay, levels_T)
        duration = end_event.end.num_samples / SAMPLE_RATE

        def to_seconds(start_frame: int, stop_frame: int) -> TimeSpan:
            return TimeSpan(start_frame / FRAME_RATE, min(stop_frame / FRAME_RATE, duration))

        languages = self._assign_languages(end_event.posterior)
        timed_words = {
            index: Word(self._words[index].text, *to_seconds(start, stop), score, languages[index])
            for index, start, stop, score, _ in matches
            if index is not None
        }
        segments = (
            self._build_segment([timed_words[index] for index in indices], to_seconds(*frames))
            for indices, *frames in find_segments(matches, self._words, len(levels_T))
        )
        return Alignment(
            tuple(timed_words.get(index, word.text) for index, word in enumerate(self._words)),
            tuple(itertools.starmap(to_seconds, _merge_untranscribed(matches))),
            tuple(segment for segment in segments if segment),
            duration,
            delay / FRAME_RATE,
        )

    def _assign_languages(self, posterior: Sequence[float]) -> list[str]:
        """Return each word's language: the most probable of its script, or the previous word's."""
        probabilities = dict(zip(self._languages, posterior, strict=False))
        codes = sorted(
            self._languages, key=lambda code: (code != self._language, -probabilities.get(code, 0))
        )
        by_script = {self._languages[code].script: code for code in reversed(codes)}
        languages = codes[:1]
        for word in self._words:
            languages.append(by_script.get(word.script or "", languages[-1]))
        return languages[1:]

    def _build_segment(self, words: Sequence[Word], times: TimeSpan) -> Segment | None:
        """Return None if all `words` are wildcards. Code-mixed text has its non-Latin language."""
        if not (confidences := [word.confidence for word in words if word.confidence]):
            return None
        counts = Counter(word.language for word in words)
        language = max(counts, key=lambda c: (self._languages[c].script != LATIN, counts[c]))
        text = " ".join(word.text for word in words)
        return Segment(text, *times, statistics.fmean(confidences), language)


def _store_events(
    events: Iterable[EncoderEvent], emissions: EmissionStore
) -> tuple[Float32Array, EncodedRecordingEnd]:
    """Append the frames to `emissions`, and return their levels and the recording's end."""
    levels = array("f")
    for event in events:
        if isinstance(event, np.ndarray):
            levels.extend(compute_levels(event))
        elif isinstance(event, EncodedFrames):
            emissions.append_frames(event.log_probs_TV)
        else:
            end_event = event
    if end_event.end.error:
        raise end_event.end.error
    levels.extend([levels[-1] if levels else 0] * (emissions.frame_count - len(levels)))
    return np.array(levels, np.float32), end_event


def _merge_untranscribed(matches: Iterable[Match]) -> Iterator[list[int]]:
    """Yield the start and stop frame of each span of untranscribed speech."""
    for is_word, group in itertools.groupby(matches, lambda match: match.word_index is not None):
        spans: list[list[int]] = []
        for match in () if is_word else group:
            if spans and match.start_frame - spans[-1][1] < MAX_UNTRANSCRIBED_PAUSE_FRAMES:
                spans[-1][1] = match.stop_frame
            else:
                spans.append([match.start_frame, match.stop_frame])
        yield from spans
