"""CTC prefix beam search for the most probable text, and greedy search for the best single path."""

import heapq
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from triveni.model.decoding.language_model import LmState, WordScorer
from triveni.model.decoding.pieces import Piece
from triveni.pipeline.text.vocabulary import BLANK_ID

PAUSE_FRAMES = 12
"""A word ends when no piece follows it within this many frames."""

Candidates = Sequence[tuple[int, float]]
"""One frame's (symbol, log-probability) pairs, best first. The blank is always included."""

_BY_SCORE = attrgetter("score")


class WordHypothesis(NamedTuple):
    """A word of a hypothesis, which covers the frames from `start` up to `stop`."""

    text: str
    script: str
    start: int
    stop: int
    log_prob: float
    """The mean log-probability of its pieces."""


class Prefix:
    """A node of the prefix tree: completed words, followed by a partial word."""

    __slots__ = (
        "_ended",
        "children",
        "completed_words",
        "key",
        "lm",
        "partial_word",
        "score",
        "script",
        "state",
    )

    def __init__(
        self,
        lm: WordScorer | None,
        state: LmState,
        completed_words: tuple[int, float] = (0, 0.0),
        partial_word: str = "",
        script: str = "",
    ) -> None:
        """`completed_words` is the hash key and the language model score of those words."""
        self.lm, self.state, self.completed_words = lm, state, completed_words
        self.partial_word, self.script = partial_word, script
        # A chained hash identifies the whole text in constant memory.
        self.key = hash((completed_words[0], partial_word))
        partial_score = lm.score_partial_word(state, partial_word) if lm and partial_word else 0.0
        self.score = completed_words[1] + partial_score
        self.children: dict[int, Prefix] = {}
        self._ended: Prefix | None = None

    def append_piece(self, piece: Piece) -> "Prefix":
        """Return the prefix that results from emitting `piece`."""
        base = self if piece.continues_word(self.script) else self.end_word()
        text = base.partial_word + piece.text
        return Prefix(self.lm, base.state, base.completed_words, text, piece.script if text else "")

    def end_word(self) -> "Prefix":
        """Return the prefix in which the partial word, if any, is completed and scored."""
        if self.partial_word and not self._ended:
            lm = self.lm
            score, state = lm.score_word(self.state, self.partial_word) if lm else (0.0, None)
            self._ended = Prefix(lm, state, (self.key, self.completed_words[1] + score))
        return self._ended or self


@dataclass(slots=True, eq=False)
class Hypothesis:
    """One entry of the beam."""

    score: float
    """The acoustic log-probability plus the language model score."""
    prefix: Prefix
    last_symbol: int = BLANK_ID
    words: tuple[WordHypothesis, ...] = ()
    """The completed words that are not yet committed."""
    timing: tuple[int, int, float, int] = (0, 0, 0.0, 0)
    """The partial word's start frame, stop frame, sum of piece log-probabilities, piece count."""

    @property
    def first_word(self) -> str | None:
        return self.words[0].text if self.words else None

    def get_all_words(self) -> tuple[WordHypothesis, ...]:
        """Return the uncommitted words, including the partial one."""
        prefix, (start, stop, total, count) = self.prefix, self.timing
        if not prefix.partial_word:
            return self.words
        last_word = WordHypothesis(prefix.partial_word, prefix.script, start, stop, total / count)
        return *self.words, last_word

    def end_word(self) -> "Hypothesis":
        """Return the hypothesis in which the partial word is completed."""
        ended = self.prefix.end_word()
        score = self.score + ended.score - self.prefix.score
        return Hypothesis(score, ended, self.last_symbol, self.get_all_words())


class PrefixBeamSearch:
    """CTC prefix beam search over one recording.

    Paths with the same text and last symbol are merged, whatever their tokenization. The more
    probable path supplies the word times.
    """

    BEAM_THRESHOLD = 8.0
    """A hypothesis is pruned if its score is more than this below the best."""
    PIECE_THRESHOLD = 6.0
    """A piece is pruned if its log-probability is more than this below the blank's."""
    EXPANSION_FACTOR = 2
    """Only this many times `beam_width` paths are expanded in a frame, before they are merged."""
    TOP_K = 8
    """The number of candidate pieces per script and `PieceKind` in each frame."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        lm: WordScorer | None,
        beam_width: int,
        commit_delay_frames: int,
        *,
        apply_script_rules: bool,
    ) -> None:
        """A word is committed, and can no longer change, `commit_delay_frames` after its end."""
        self._pieces, self._lm, self._beam_width = pieces, lm, beam_width
        self._commit_delay_frames = commit_delay_frames
        self._apply_script_rules = apply_script_rules
        self._beam = [Hypothesis(0.0, Prefix(lm, lm and lm.create_initial_state()))]
        self._frame_count = 0
        self._was_blank = True

    def decode_frame(self, candidates: Candidates) -> list[WordHypothesis]:
        """Advance the search by one frame, and return the words that it commits."""
        self._frame_count += 1
        is_blank = len(candidates) == 1
        if not (is_blank and self._was_blank):  # A second blank-only frame changes no ranking.
            self._expand_beam(candidates)
        self._was_blank = is_blank
        return self._commit_words()

    def flush_words(self) -> list[WordHypothesis]:
        """End the recording, and return the uncommitted words of the best hypothesis."""
        by_text: dict[int, Hypothesis] = {}
        for hyp in map(Hypothesis.end_word, self._beam):
            hyp.score += self._lm.score_sentence_end(hyp.prefix.state) if self._lm else 0.0
            by_text[hyp.prefix.key] = _merge_hypotheses(hyp, by_text.get(hyp.prefix.key))
        return list(max(by_text.values(), key=_BY_SCORE).words)

    def _expand_beam(self, candidates: Candidates) -> None:
        expanded: dict[Hashable, Hypothesis] = {}
        min_score, threshold = -math.inf, self.BEAM_THRESHOLD
        frame, add_hypothesis = self._frame_count, self._add_hypothesis
        top_scores = [-math.inf] * (self.EXPANSION_FACTOR * self._beam_width)  # A min-heap.
        child: Prefix | None
        for old in self._beam:
            prefix, (start, _, total, count) = old.prefix, old.timing
            for symbol, log_prob in candidates:
                if (score := old.score + log_prob) < min_score:
                    break
                if symbol == BLANK_ID:
                    child, words, timing = prefix, old.words, old.timing
                elif symbol == old.last_symbol:
                    child, words, timing = prefix, old.words, (start, frame, total, count)
                else:
                    child = prefix.children.get(symbol) or self._extend_prefix(prefix, symbol)
                    if not child or (score := score + child.score - prefix.score) < min_score:
                        continue
                    if prefix.partial_word and child.completed_words is prefix.completed_words:
                        words, timing = old.words, (start, frame, total + log_prob, count + 1)
                    else:
                        words, timing = old.get_all_words(), (frame - 1, frame, log_prob, 1)
                add_hypothesis(expanded, Hypothesis(score, child, symbol, words, timing))
                heapq.heappushpop(top_scores, score)
                min_score = max(min_score, score - threshold, top_scores[0])

        ranked = sorted(expanded.values(), key=_BY_SCORE, reverse=True)[: self._beam_width]
        self._beam = [hyp for hyp in ranked if hyp.score >= min_score]

    @staticmethod
    def _add_hypothesis(expanded: dict[Hashable, Hypothesis], new: Hypothesis) -> None:
        key = new.prefix.key, new.last_symbol
        expanded[key] = _merge_hypotheses(new, expanded.get(key))

    def _extend_prefix(self, prefix: Prefix, symbol: int) -> Prefix | None:
        piece = self._pieces[symbol]
        if self._apply_script_rules and not piece.can_follow_script(prefix.script):
            return None
        return prefix.children.setdefault(symbol, prefix.append_piece(piece))

    def _commit_words(self) -> list[WordHypothesis]:
        """Commit each word whose delay has expired, if the best hypothesis starts with it.

        Hypotheses that disagree with the decision are pruned.
        """
        pause_start = self._frame_count - PAUSE_FRAMES
        cutoff = self._frame_count - self._commit_delay_frames
        if ended := [h for h in self._beam if h.timing[1] <= pause_start and h.prefix.partial_word]:
            updated = (hyp.end_word() if hyp in ended else hyp for hyp in self._beam)
            self._beam = sorted(updated, key=_BY_SCORE, reverse=True)
        committed = []
        while expired := [hyp for hyp in self._beam if hyp.words and hyp.words[0].stop <= cutoff]:
            best = self._beam[0]
            if any(hyp.first_word == best.first_word for hyp in expired):
                committed.append(best.words[0])
                self._beam = [hyp for hyp in self._beam if hyp.first_word == committed[-1].text]
                for hyp in self._beam:
                    hyp.words = hyp.words[1:]
            else:
                self._beam = [hyp for hyp in self._beam if hyp not in expired]
        return committed


class GreedySearch(PrefixBeamSearch):
    """Greedy decoding: the best symbol of each frame, subject to the word rule.

    A vowel sign without a preceding letter is rarely dropped, because that letter was usually the
    second-best candidate just before. The word rule depends only on the partial word's script, so
    one path per script suffices.
    """

    BEAM_THRESHOLD = PIECE_THRESHOLD = 4.0
    TOP_K = 1

    def flush_words(self) -> list[WordHypothesis]:
        """End the recording, and return the uncommitted words of the best path."""
        return list(self._beam[0].get_all_words())

    @staticmethod
    def _add_hypothesis(expanded: dict[Hashable, Hypothesis], new: Hypothesis) -> None:
        if new.score > expanded.setdefault(new.prefix.script, new).score:
            expanded[new.prefix.script] = new


def _merge_hypotheses(first: Hypothesis, second: Hypothesis | None) -> Hypothesis:
    """Return the more probable hypothesis, after adding the other's probability to its score."""
    if second is None:
        return first
    kept, other = (first, second) if first.score > second.score else (second, first)
    kept.score += math.log1p(math.exp(other.score - kept.score))
    return kept
