"""Greedy decoding with the transducer head.

Axes: T frames, J transducer width, V the blank and the pieces, S scripts.
"""

import functools
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from triveni.model.decoding.beam import PAUSE_FRAMES, WordHypothesis
from triveni.model.decoding.pieces import Float32Array, PieceTable
from triveni.model.heads.transducer import PREDICTOR_CONTEXT_SIZE, Transducer
from triveni.pipeline.text.vocabulary import BLANK_ID

SCAN_FRAMES = 8
"""Frames scored in one batch. The predictor state is constant until a piece is emitted."""
MAX_SYMBOLS_PER_FRAME = 12


class GreedyTransducerSearch:
    """Greedy transducer search over one recording. `apply_script_rules` enables the word rule."""

    @torch.no_grad()
    def __init__(
        self, head: Transducer, piece_table: PieceTable, *, apply_script_rules: bool
    ) -> None:
        self._head, self._piece_table = head, piece_table
        self._apply_script_rules = apply_script_rules
        self._embeddings = head.get_embeddings()
        self._context = [BLANK_ID] * PREDICTOR_CONTEXT_SIZE
        self._partial_word: WordHypothesis | None = None
        self._log_probs: list[float] = []
        self._frame_count = 0

    def decode_frames(
        self, encoded_TJ: Float32Array, allowed_TS: NDArray[np.bool_]
    ) -> Iterator[list[WordHypothesis]]:
        """Yield, for each frame, the words that it commits. `allowed_TS` is the script mask."""
        encoded = torch.from_numpy(encoded_TJ).to(self._embeddings.device)
        blank_count = 0
        for index in range(len(encoded)):
            self._frame_count += 1
            words, window = list[WordHypothesis](), slice(index, index + SCAN_FRAMES)
            for _ in range(0 if blank_count else MAX_SYMBOLS_PER_FRAME):
                symbols_T, log_probs_T = self._predict_symbols(encoded[window], allowed_TS[window])
                if blank_count := int((symbols_T == BLANK_ID).cumprod().sum()):
                    break
                words += self._emit_symbol(int(symbols_T[0]), float(log_probs_T[0]))
            blank_count = max(blank_count - 1, 0)
            if self._partial_word and self._partial_word.stop <= self._frame_count - PAUSE_FRAMES:
                words += self.flush_words()
                blank_count = 0  # The word rule now allows other pieces, so rescore the window.
            yield words

    def flush_words(self) -> list[WordHypothesis]:
        """End the partial word, and return it if there is one."""
        word, log_probs = self._partial_word, self._log_probs
        self._partial_word, self._log_probs = None, []
        return [word._replace(log_prob=sum(log_probs) / len(log_probs))] if word else []

    @torch.no_grad()
    def _predict_symbols(
        self, encoded_TJ: Tensor, allowed_TS: NDArray[np.bool_]
    ) -> tuple[Float32Array, Float32Array]:
        context = torch.tensor(self._context, device=encoded_TJ.device)
        predicted_J = self._head.run_predictor(context, self._embeddings)
        joined_TJ = self._head.run_joiner(encoded_TJ, predicted_J)
        log_probs_TV = self._head.output(joined_TJ).cpu().numpy()
        allowed_TV = allowed_TS[:, self._piece_table.script_V]
        if self._apply_script_rules:
            script = self._partial_word.script if self._partial_word else ""
            allowed_TV &= _compute_word_rule_mask(self._piece_table, script)
        allowed_TV[:, BLANK_ID] = True
        log_probs_TV[~allowed_TV] = -np.inf
        return log_probs_TV.argmax(1), log_probs_TV.max(1)

    def _emit_symbol(self, symbol: int, log_prob: float) -> list[WordHypothesis]:
        self._context = [*self._context[1:], symbol]
        piece = self._piece_table.by_symbol[symbol]
        is_continuation = self._partial_word and piece.continues_word(self._partial_word.script)
        ended = [] if is_continuation else self.flush_words()
        if piece.text:
            word = self._partial_word or WordHypothesis(
                "", piece.script, self._frame_count - 1, 0, 0
            )
            self._partial_word = word._replace(text=word.text + piece.text, stop=self._frame_count)
            self._log_probs.append(log_prob)
        return ended


@functools.lru_cache(32)
def _compute_word_rule_mask(piece_table: PieceTable, script: str) -> NDArray[np.bool_]:
    return np.array([piece.can_follow_script(script) for piece in piece_table.by_symbol])
