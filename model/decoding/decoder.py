"""Decode one recording incrementally, as its frames arrive.

Axes: T frames, D model width, J transducer width, V the blank and the pieces, S scripts,
L languages (preceded by non-speech in `frame_lid_TL`), C candidates.
"""

import copy
import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from triveni.model.decoding.beam import (
    PAUSE_FRAMES,
    Candidates,
    GreedySearch,
    PrefixBeamSearch,
    WordHypothesis,
)
from triveni.model.decoding.hotwords import HotwordScorer
from triveni.model.decoding.language_model import ARPA_FILE, LanguageModel
from triveni.model.decoding.language_tracking import (
    HMM_STEP_FRAMES,
    LanguageProbabilities,
    LanguageRules,
    LanguageTracker,
)
from triveni.model.decoding.pieces import PieceTable, TopKCandidates
from triveni.model.decoding.settings import GREEDY, LM, Decoding
from triveni.model.decoding.transducer_search import GreedyTransducerSearch
from triveni.model.heads.transducer import Transducer
from triveni.pipeline.text.scripts import LanguageTable, to_language_table
from triveni.pipeline.text.vocabulary import BLANK_ID, Vocabulary

MAX_CANDIDATES = 16


class DecodedWord(NamedTuple):
    """A committed word, timed in frames from the start of its recording."""

    text: str
    start_frame: int
    stop_frame: int
    confidence: float
    language: str


class DecodingSchedule(NamedTuple):
    """Block size and latencies. Blocks are at fixed offsets, so input chunking has no effect."""

    block_frames: int
    lookahead_frames: int
    """The frames beyond a block that its script mask depends on."""
    commit_delay_frames: int
    """How long after its end a word may still be revised by the beam search."""


OFFLINE_SCHEDULE = DecodingSchedule(
    block_frames=200 * HMM_STEP_FRAMES,
    lookahead_frames=50 * HMM_STEP_FRAMES,
    commit_delay_frames=50,
)
STREAMING_SCHEDULE = DecodingSchedule(
    block_frames=HMM_STEP_FRAMES, lookahead_frames=0, commit_delay_frames=PAUSE_FRAMES
)


class Decoder:
    """The tables and the language model that all recordings with the same settings share."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        languages: Sequence[str] | LanguageTable,
        settings: Decoding,
        extra_files: Mapping[str, bytes],
        transducer: Transducer | None = None,
    ) -> None:
        """`extra_files` is `Package.extra_files`. Only greedy decoding uses `transducer`."""
        self.piece_table = PieceTable(vocabulary)
        self._language_table, self._scripts = to_language_table(languages), vocabulary.scripts
        self._extra_files, self._transducer_head = extra_files, transducer
        self._lm_cache: dict[tuple[object, ...], LanguageModel] = {}
        self._apply_settings(settings)

    def with_settings(self, settings: Decoding) -> Self:
        """Return a decoder for `settings` that shares this one's tables and language models."""
        decoder = copy.copy(self)
        decoder._apply_settings(settings)
        return decoder

    def _apply_settings(self, settings: Decoding) -> None:
        self.settings = settings = settings.resolve_search(
            has_package_lm=ARPA_FILE in self._extra_files
        )
        self.transducer = self._transducer_head if settings.decode == GREEDY else None
        self.search_class = GreedySearch if settings.decode == GREEDY else PrefixBeamSearch
        self.language_rules = LanguageRules(self._language_table, self._scripts, settings)
        self.lm = self._load_language_model(settings) if settings.decode == LM else None
        self.hotword_scorer = None
        if settings.hotwords:
            self.hotword_scorer = HotwordScorer(settings.hotwords, self.lm)

    def _load_language_model(self, settings: Decoding) -> LanguageModel:
        key = settings.lm, settings.unigrams, settings.alpha, settings.beta
        if key not in self._lm_cache:
            self._lm_cache[key] = LanguageModel.from_settings(settings, self._extra_files)
        return self._lm_cache[key]

    def create_stream(self, *, streaming: bool = False) -> "DecodingStream":
        """Start a recording. With `streaming`, each word is emitted within 15 frames of its end."""
        return DecodingStream(self, STREAMING_SCHEDULE if streaming else OFFLINE_SCHEDULE)

    def select_candidates(
        self, log_probs_TV: Tensor, frame_lid_TL: Tensor, encoder_output_TD: Tensor | None = None
    ) -> TopKCandidates:
        """Reduce network outputs to the CPU arrays that the search needs."""
        top_k = self.search_class.TOP_K
        candidates = self.piece_table.select_candidates(log_probs_TV, frame_lid_TL, top_k)
        if self.transducer and encoder_output_TD is not None:
            encoded_TJ = self.transducer.encode(encoder_output_TD.float()).detach()
            return candidates._replace(encoded_TJ=encoded_TJ.cpu().numpy())
        return candidates

    def decode_to_text(self, candidates: TopKCandidates, posterior: Sequence[float]) -> str:
        """Decode a whole recording, given its language `posterior`."""
        stream = self.create_stream()
        words = stream.decode_candidates(candidates) + stream.flush_words(posterior)
        return " ".join(word.text for word in words)


class DecodingStream:
    """The decoding state of one recording."""

    def __init__(self, decoder: Decoder, schedule: DecodingSchedule) -> None:
        self._decoder, self._schedule = decoder, schedule
        table, has_rules = decoder.piece_table, decoder.settings.script_rules
        self._search: GreedyTransducerSearch | PrefixBeamSearch
        if decoder.transducer:
            self._search = GreedyTransducerSearch(
                decoder.transducer, table, apply_script_rules=has_rules
            )
        else:
            beam_width, delay_frames = decoder.settings.beam, schedule.commit_delay_frames
            scorer = decoder.hotword_scorer or decoder.lm
            self._search = decoder.search_class(
                table.by_symbol, scorer, beam_width, delay_frames, apply_script_rules=has_rules
            )
        self._language_tracker = LanguageTracker(decoder.language_rules)
        self._pending: TopKCandidates | None = None
        self._recent_posteriors = deque[LanguageProbabilities](
            maxlen=schedule.commit_delay_frames + 1
        )
        self._frame_count = self._last_stop_frame = 0

    def decode_log_probs(
        self, log_probs_TV: Tensor, frame_lid_TL: Tensor, encoder_output_TD: Tensor | None = None
    ) -> list[DecodedWord]:
        """Decode the network outputs of the next frames, and return the newly committed words."""
        candidates = self._decoder.select_candidates(log_probs_TV, frame_lid_TL, encoder_output_TD)
        return self.decode_candidates(candidates)

    def decode_candidates(self, candidates: TopKCandidates) -> list[DecodedWord]:
        """Decode the candidates of the next frames, and return the newly committed words."""
        pending = self._pending.concatenate_frames(candidates) if self._pending else candidates
        block_frames, words = self._schedule.block_frames, list[DecodedWord]()
        while pending.num_frames >= (
            window_frames := block_frames + self._schedule.lookahead_frames
        ):
            words += self._decode_block(pending.slice_frames(0, window_frames), block_frames, None)
            pending = pending.slice_frames(block_frames)
        self._pending = pending
        return words

    def flush_words(self, posterior: Sequence[float]) -> list[DecodedWord]:
        """End the recording, and return its remaining words. `posterior` is over the languages."""
        words = list[DecodedWord]()
        if self._pending and self._pending.num_frames:
            words += self._decode_block(self._pending, self._pending.num_frames, posterior)
        return words + [self._finalize_word(word) for word in self._search.flush_words()]

    def _decode_block(
        self, window: TopKCandidates, block_frames: int, posterior: Sequence[float] | None
    ) -> Iterator[DecodedWord]:
        posteriors_TL = self._language_tracker.update_posteriors(window, block_frames, posterior)
        words_by_frame = self._search_frames(window.slice_frames(0, block_frames), posteriors_TL)
        for posterior_L, words in zip(posteriors_TL, words_by_frame, strict=True):
            self._frame_count += 1
            self._recent_posteriors.append(posterior_L)
            yield from map(self._finalize_word, words)

    def _search_frames(
        self, candidates: TopKCandidates, posteriors_TL: LanguageProbabilities
    ) -> Iterator[list[WordHypothesis]]:
        """Yield, for each frame, the words that it commits."""
        decoder, has_rules = self._decoder, self._decoder.settings.script_rules
        allowed_TS = np.ones_like(candidates.scripts_TS, bool)
        if has_rules:
            allowed_TS = decoder.language_rules.get_allowed_scripts(posteriors_TL)
        if isinstance(self._search, GreedyTransducerSearch):
            return self._search.decode_frames(candidates.encoded_TJ, allowed_TS)
        if has_rules:
            candidates = _mask_scripts(candidates, allowed_TS, decoder.piece_table)
        if decoder.lm:
            blank_T = candidates.blank_T - np.float32(decoder.lm.weights.blank_penalty)
            candidates = candidates._replace(blank_T=blank_T)
        pruned = _prune_candidates(candidates, self._search.PIECE_THRESHOLD)
        return map(self._search.decode_frame, pruned)

    def _finalize_word(self, word: WordHypothesis) -> DecodedWord:
        posterior_L = self._recent_posteriors[word.stop - 1 - self._frame_count]
        language = self._decoder.language_rules.get_word_language(posterior_L, word.script)
        # The previous word's times may come from another path, and overlap this word's.
        start = max(word.start, self._last_stop_frame)
        self._last_stop_frame = stop = max(word.stop, start)
        return DecodedWord(word.text, start, stop, min(math.exp(word.log_prob), 1), language)


def _mask_scripts(
    candidates: TopKCandidates, allowed_TS: NDArray[np.bool_], pieces: PieceTable
) -> TopKCandidates:
    """Mask the disallowed scripts, and redistribute their probability over the allowed ones.

    A sound is then emitted in an allowed script instead of being deleted.
    """
    scripts_TS = candidates.scripts_TS + 1e-30
    gain_T = np.log(scripts_TS.sum(1) / (scripts_TS * allowed_TS).sum(1))
    allowed_TC = np.take_along_axis(allowed_TS, pieces.script_V[candidates.symbols_TC], 1)
    scores_TC = np.where(allowed_TC, candidates.scores_TC + gain_T[:, None], -np.inf)
    return candidates._replace(scores_TC=scores_TC)


def _prune_candidates(candidates: TopKCandidates, threshold: float) -> Iterator[Candidates]:
    """Yield, for each frame, the blank and the best pieces that score within `threshold` of it."""
    best_TC = (-candidates.scores_TC).argsort(1, kind="stable")[:, :MAX_CANDIDATES]
    piece_scores_TC = np.take_along_axis(candidates.scores_TC, best_TC, 1)
    scores_TC = np.insert(piece_scores_TC, 0, candidates.blank_T, 1)
    symbols_TC = np.insert(np.take_along_axis(candidates.symbols_TC, best_TC, 1), 0, BLANK_ID, 1)
    keep_TC = (scores_TC > scores_TC[:, :1] - threshold) | (symbols_TC == BLANK_ID)
    pairs = zip(symbols_TC[keep_TC].tolist(), scores_TC[keep_TC].tolist(), strict=True)
    for count in keep_TC.sum(1).tolist():
        yield sorted(itertools.islice(pairs, count), key=itemgetter(1), reverse=True)
