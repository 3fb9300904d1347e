"""The word rule (which piece may follow which script), and top-k selection of candidate pieces.

Axes: T frames, V the blank and the pieces, S scripts, L non-speech and the languages,
C candidates, J transducer width.
"""

import unicodedata
from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from triveni.pipeline.text.scripts import LATIN
from triveni.pipeline.text.vocabulary import BLANK_ID, WORD_START, Vocabulary

Float32Array = NDArray[np.float32]

LOG_PROB_FLOOR = -1e4
"""Replaces a non-finite log-probability, so that the search always has a path."""


class PieceKind(Enum):
    """Whether a piece starts a word, and whether its first character is a combining mark."""

    WORD_INITIAL = auto()
    LETTER = auto()
    MARK = auto()
    WORD_INITIAL_MARK = auto()
    """A word boundary followed by a combining mark."""


class Piece(NamedTuple):
    """A vocabulary entry. `text` excludes the word boundary marker."""

    text: str
    script: str
    kind: PieceKind

    @classmethod
    def from_token(cls, token: str, script: str) -> Self:
        """Classify a SentencePiece token."""
        text = token.removeprefix(WORD_START)
        is_mark = bool(text) and unicodedata.category(text[0]).startswith("M")
        if text == token:
            return cls(text, script, PieceKind.MARK if is_mark else PieceKind.LETTER)
        return cls(text, script, PieceKind.WORD_INITIAL_MARK if is_mark else PieceKind.WORD_INITIAL)

    def can_follow_script(self, script: str) -> bool:
        """Apply the word rule. `script` is the partial word's, or empty between words."""
        if self.kind is PieceKind.LETTER:
            return script in (self.script, "", LATIN) or self.script == LATIN
        return self.kind is PieceKind.WORD_INITIAL or self.continues_word(script)

    def continues_word(self, script: str) -> bool:
        """Return whether the piece extends a partial word in `script`.

        A change of script starts a new word, as it does in the training targets.
        """
        return script == self.script and self.kind in (PieceKind.LETTER, PieceKind.MARK)


class TopKCandidates(NamedTuple):
    """The search input for consecutive frames. `blank_T` and `scores_TC` are log-probabilities."""

    blank_T: Float32Array
    scores_TC: Float32Array
    symbols_TC: NDArray[np.int32]
    scripts_TS: Float32Array
    """The probability of each script."""
    lid_TL: Float32Array
    """The frame-level LID probabilities."""
    encoded_TJ: Float32Array
    """The transducer's encoder projection. J is 0 without a transducer."""

    @property
    def num_frames(self) -> int:
        return len(self.blank_T)

    def slice_frames(self, start: int, stop: int | None = None) -> "TopKCandidates":
        """Return the frames from `start` up to `stop`."""
        return TopKCandidates._make(column[start:stop] for column in self)

    def concatenate_frames(self, other: "TopKCandidates") -> "TopKCandidates":
        """Return these frames followed by those of `other`."""
        return TopKCandidates._make(map(np.concatenate, zip(self, other, strict=True)))


class PieceTable:
    """A vocabulary's pieces, grouped by script and `PieceKind`.

    The script rules treat all pieces of a group alike, so the top k of each group suffice. They can
    be selected on the network's device, before the script mask is known.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.by_symbol = list(map(Piece.from_token, vocabulary.pieces, vocabulary.script_by_id))
        self._script_sizes = list(vocabulary.piece_counts.values())
        self.script_V = np.repeat(range(-1, len(self._script_sizes)), [1, *self._script_sizes])
        groups = defaultdict(list)
        for symbol, piece in enumerate(self.by_symbol[1:], 1):
            groups[piece.script, piece.kind].append(symbol)
        self._grouped_symbols = torch.tensor(
            [symbol for group in groups.values() for symbol in group]
        )
        self._group_sizes = [len(group) for group in groups.values()]

    @torch.no_grad()
    def select_candidates(
        self, log_probs_TV: Tensor, frame_lid_TL: Tensor, top_k: int
    ) -> TopKCandidates:
        """Select the `top_k` pieces of each group in each frame, and copy them to the CPU."""
        self._grouped_symbols = symbols = self._grouped_symbols.to(log_probs_TV.device)
        blank_T = log_probs_TV[:, BLANK_ID].float().nan_to_num(0, neginf=LOG_PROB_FLOOR)
        log_probs_TV = log_probs_TV.float().nan_to_num(LOG_PROB_FLOOR, neginf=LOG_PROB_FLOOR)
        groups = log_probs_TV.index_select(1, symbols).split(self._group_sizes, 1)
        best = [group.topk(min(top_k, group.shape[1])) for group in groups]
        group_symbols = symbols.split(self._group_sizes)
        best_symbols = [ids[top.indices] for ids, top in zip(group_symbols, best, strict=True)]
        scripts = log_probs_TV[:, 1:].exp().split(self._script_sizes, 1)
        columns = (
            blank_T,
            torch.cat([top.values for top in best], 1),
            torch.cat(best_symbols, 1).int(),
            torch.stack([block.sum(1) for block in scripts], 1),
            frame_lid_TL.float().exp().nan_to_num(),
            blank_T.new_empty(len(blank_T), 0),
        )
        return TopKCandidates._make(column.cpu().numpy() for column in columns)
