"""Group aligned words into training segments, which start and end in pauses.

A phrase is the speech between two pauses. It is usable if the transcript has all of it. Dynamic
programming keeps as many words as possible, and among such solutions cuts at sentence ends and
long pauses.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triveni.model.alignment.text import TranscriptWord
from triveni.model.alignment.viterbi import Match
from triveni.pipeline.batch import FRAME_RATE

MIN_SEGMENT_FRAMES, MAX_SEGMENT_FRAMES = 2 * FRAME_RATE, 20 * FRAME_RATE
MIN_CUT_PAUSE_FRAMES = 5
MAX_INNER_PAUSE_FRAMES = 3 * FRAME_RATE
PADDING_FRAMES = 10
"""The audio kept on each side of a segment's words, up to the middle of the pause."""
MAX_WORD_FRAMES, MAX_FRAMES_PER_CHAR = FRAME_RATE, FRAME_RATE // 2
"""A word that lasts longer than their sum probably extends over untranscribed speech."""
_WORD_REWARD = 10


class SegmentSpan(NamedTuple):
    """The consecutive words of a segment or a phrase, and its frames."""

    word_indices: range
    start_frame: int
    stop_frame: int


class _Phrase(NamedTuple):
    span: SegmentSpan
    cut_reward: float
    """The reward for starting a segment here. It is negative at a short pause in a sentence."""
    can_continue: bool
    """Whether it can be in the same segment as the preceding usable phrase."""


def find_segments(
    matches: Sequence[Match], words: Sequence[TranscriptWord], frame_count: int
) -> list[SegmentSpan]:
    """Return the segments of `matches`, whose times are corrected, in time order."""
    phrases = list(_find_usable_phrases(matches, words, frame_count))
    # Entry n has the best reward of the first n phrases, and the first phrase of its last segment.
    best: list[tuple[float, int | None]] = [(0, None)]
    for last in phrases:
        options: list[tuple[float, int | None]] = [(best[-1][0], None)]
        for index in reversed(range(len(best))):
            span = _join_spans(phrases[index].span, last.span)
            if (length := span.stop_frame - span.start_frame) > MAX_SEGMENT_FRAMES:
                break
            if length >= MIN_SEGMENT_FRAMES:
                reward = _WORD_REWARD * len(span.word_indices) + phrases[index].cut_reward
                options.append((best[index][0] + reward, index))
            if not phrases[index].can_continue:
                break
        best.append(max(options, key=lambda option: option[0]))
    segments, stop = [], len(phrases)
    while stop:
        if (first := best[stop][1]) is not None:
            segments.append(_join_spans(phrases[first].span, phrases[stop - 1].span))
        stop = stop - 1 if first is None else first
    return segments[::-1]


def _join_spans(first: SegmentSpan, last: SegmentSpan) -> SegmentSpan:
    word_indices = range(first.word_indices.start, last.word_indices.stop)
    return SegmentSpan(word_indices, first.start_frame, last.stop_frame)


def _find_usable_phrases(
    matches: Sequence[Match], words: Sequence[TranscriptWord], frame_count: int
) -> Iterator[_Phrase]:
    if not matches:
        return
    pauses = [right.start_frame - left.stop_frame for left, right in itertools.pairwise(matches)]
    # These are doubled, because no other phrase takes half of them.
    pauses = [2 * matches[0].start_frame, *pauses, 2 * (frame_count - matches[-1].stop_frame)]
    cuts = [index for index in range(1, len(matches)) if pauses[index] >= MIN_CUT_PAUSE_FRAMES]
    spoken_indices, previous_stop = {match.word_index for match in matches}, None

    def is_reliable_boundary(index: int) -> bool:
        """Within a sentence, a skipped word next to it may be one that the model missed."""
        if index == len(words) or words[index].is_sentence_start:
            return True
        return {index - 1, index} <= spoken_indices and not words[index].follows_unknown_speech

    for start, stop in itertools.pairwise([0, *cuts, len(matches)]):
        first, last = matches[start], matches[stop - 1]
        if first.word_index is None or not _is_usable(matches[start:stop], words):
            continue
        indices = range(first.word_index, first.word_index + stop - start)
        if not (is_reliable_boundary(indices.start) and is_reliable_boundary(indices.stop)):
            continue
        span = SegmentSpan(
            indices,
            first.start_frame - min(pauses[start] // 2, PADDING_FRAMES),
            last.stop_frame + min(pauses[stop] // 2, PADDING_FRAMES),
        )
        pause_s = pauses[start] / FRAME_RATE
        cut_reward = words[first.word_index].is_sentence_start + min(pause_s, 1.5) - 1
        is_adjacent = start == previous_stop and not first.follows_gap
        yield _Phrase(span, cut_reward, is_adjacent and pauses[start] <= MAX_INNER_PAUSE_FRAMES)
        previous_stop = stop


def _is_usable(phrase: Sequence[Match], words: Sequence[TranscriptWord]) -> bool:
    return not any(match.follows_gap for match in phrase[1:]) and all(
        match.word_index is not None
        and match.stop_frame - match.start_frame
        <= MAX_WORD_FRAMES + MAX_FRAMES_PER_CHAR * len(words[match.word_index].text)
        for match in phrase
    )
