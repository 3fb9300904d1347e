"""CTC Viterbi alignment of one window, with gaps for untranscribed speech and unspoken text.

The states are CTC's, with a gap state at each word boundary:

    blank | gap | piece blank piece blank | gap | piece blank | gap

A gap state emits any symbol, and moves to any later gap state without a frame, which skips words.
As in affine-gap sequence alignment, opening and closing a gap has a fixed cost. torchaudio's
`forced_align` has no skip transitions, so it must place every word. Without a gap, the paths agree.

Costs are in nats. Axes: T frames, S states, C emission columns, G gap states, D the distance of a
transition in states.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from triveni.model.alignment.emissions import Emissions
from triveni.model.decoding.pieces import Float32Array

SENTENCE_BOUNDARY_COST = 3.0
"""The cost of opening or closing a gap between two sentences."""
WORD_BOUNDARY_COST = 8.0
"""The same within a sentence, where transcripts less often depart from the speech."""
SKIPPED_WORD_COST = 0.1
PIECE_BONUS = 2.5
"""The reward for each aligned piece, which offsets the model's prior probability of it."""
UNKNOWN_PIECE_COST = 0.5
"""The cost of each frame in which a gap or a wildcard emits a piece."""
WILDCARD_FRAME_COST = 0.1
"""Keeps a wildcard from extending over the untranscribed speech next to it."""

_BLANK, _GAP, _WILDCARD_START, _WILDCARD_BODY, _FIRST_PIECE = range(5)
"""The emission columns."""
_MAX_DISTANCE = 3


class Target(NamedTuple):
    """A word to align."""

    piece_ids: tuple[int, ...]
    """Empty for a wildcard, which matches any speech."""
    is_sentence_start: bool
    requires_gap: bool = False
    """Whether it cannot directly follow the preceding target."""


class Match(NamedTuple):
    """The frames in which the pieces of a word, or of untranscribed speech, are emitted."""

    word_index: int | None
    """None for untranscribed speech."""
    start_frame: int
    stop_frame: int
    confidence: float = 0.0
    """The geometric mean of the pieces' peak probabilities. It is 0 without known pieces."""
    follows_gap: bool = True


class _Graph(NamedTuple):
    piece_ids: NDArray[np.int64]
    """The piece of each column from `_FIRST_PIECE`."""
    columns_S: NDArray[np.int64]
    transitions_DS: Float32Array
    """The score of entering each state from `_MAX_DISTANCE - row` states before it."""
    gap_states_G: NDArray[np.int64]


def align_window(
    emissions: Emissions, targets: Sequence[Target], *, starts_in_gap: bool
) -> list[Match]:
    """Return the matches of the best path, which may end before the last of `targets`.

    A match's `word_index` indexes `targets`. Unless `starts_in_gap`, a word has just ended.
    """
    graph = _build_graph(targets)
    scores_TC = _compute_emission_scores(emissions, graph.piece_ids)
    states_T = _find_best_path(scores_TC, graph, int(starts_in_gap))[:-1]
    return list(_extract_matches(states_T, scores_TC, graph, starts_in_gap=starts_in_gap))


def _build_graph(targets: Sequence[Target]) -> _Graph:
    piece_ids = np.array(sorted({piece for target in targets for piece in target.piece_ids}), int)
    column_by_id = dict(zip(piece_ids.tolist(), itertools.count(_FIRST_PIECE)))
    columns, gap_states = [_BLANK], []
    costs: list[list[float]] = [[np.inf, np.inf, np.inf, 0]]

    def add_state(column: int, *entry_costs: float) -> None:
        """`entry_costs` are those of the transitions from 1, 2 and 3 states before."""
        columns.append(column)
        costs.append([*[np.inf] * (_MAX_DISTANCE - len(entry_costs)), *entry_costs[::-1], 0])

    for target in [*targets, None]:
        is_sentence_start = target is None or target.is_sentence_start
        gap_cost = SENTENCE_BOUNDARY_COST if is_sentence_start else WORD_BOUNDARY_COST
        gap_states.append(len(columns))
        add_state(_GAP, gap_cost, gap_cost)
        if target is None:
            break
        first, *others = [column_by_id[piece] for piece in target.piece_ids] or [_WILDCARD_START]
        direct_cost = np.inf if target.requires_gap else 0
        is_repeated = len(columns) > 2 and columns[-3] == first
        add_state(first, gap_cost, direct_cost, np.inf if is_repeated else direct_cost)
        if not target.piece_ids:
            add_state(_WILDCARD_BODY, 0)
        for column in others:
            is_repeated = columns[-1] == column
            add_state(_BLANK, 0)
            add_state(column, 0, np.inf if is_repeated else 0)
        add_state(_BLANK, 0)
    transitions_DS = np.ascontiguousarray(-np.array(costs, np.float32).T)
    transitions_DS[:-1, np.array(columns) >= _FIRST_PIECE] += PIECE_BONUS
    return _Graph(piece_ids, np.array(columns), transitions_DS, np.array(gap_states))


def _compute_emission_scores(emissions: Emissions, piece_ids: NDArray[np.int64]) -> Float32Array:
    """Return the [T + 1, C] scores. Only a gap emits the added frame, so no path ends in a word."""
    scores_TC = np.full((len(emissions.blank_T) + 1, _FIRST_PIECE + len(piece_ids)), -np.inf, "f4")
    unknown_piece_T = emissions.scores_TK[:, 0] - UNKNOWN_PIECE_COST
    any_symbol_T = np.maximum(emissions.blank_T, unknown_piece_T)
    scores_TC[:-1, _BLANK] = emissions.blank_T
    scores_TC[:-1, _GAP], scores_TC[-1, _GAP] = any_symbol_T, 0
    scores_TC[:-1, _WILDCARD_START] = unknown_piece_T - WILDCARD_FRAME_COST
    scores_TC[:-1, _WILDCARD_BODY] = any_symbol_T - WILDCARD_FRAME_COST
    scores_TC[:-1, _FIRST_PIECE:] = emissions.select_pieces(piece_ids)
    return scores_TC


def _find_best_path(scores_TC: Float32Array, graph: _Graph, first_state: int) -> NDArray[np.int64]:
    """Return each frame's state. Predecessors are recomputed, which is faster than storing them."""
    frame_count, gap_states_G = len(scores_TC), graph.gap_states_G
    padded_TS = np.full((frame_count + 1, _MAX_DISTANCE + len(graph.columns_S)), -np.inf, "f4")
    totals_TS = padded_TS[:, _MAX_DISTANCE:]
    predecessors_TDS = sliding_window_view(padded_TS, len(graph.columns_S), axis=1)
    # With this offset, the best gap state to skip from is a running maximum.
    offsets_G = SKIPPED_WORD_COST * np.arange(len(gap_states_G), dtype=np.float32)
    gap_totals_TG = np.empty((frame_count, len(gap_states_G)), np.float32)
    totals_TS[0, first_state] = 0
    for frame in range(frame_count):
        previous_S, current_S = totals_TS[frame], totals_TS[frame + 1]
        gap_totals_TG[frame] = gap_totals_G = previous_S[gap_states_G] + offsets_G
        previous_S[gap_states_G] = np.maximum.accumulate(gap_totals_G) - offsets_G
        np.maximum.reduce(predecessors_TDS[frame] + graph.transitions_DS, out=current_S)
        current_S += scores_TC[frame].take(graph.columns_S)

    states_T, state = np.empty(frame_count, np.int64), int(totals_TS[-1].argmax())
    gap_indices = dict(zip(gap_states_G.tolist(), itertools.count()))
    for frame in reversed(range(frame_count)):
        states_T[frame] = state
        entries_D = predecessors_TDS[frame, :, state] + graph.transitions_DS[:, state]
        state -= _MAX_DISTANCE - int(entries_D.argmax())
        if gap_index := gap_indices.get(state):
            state = int(gap_states_G[gap_totals_TG[frame, : gap_index + 1].argmax()])
    return states_T


def _extract_matches(
    states_T: NDArray[np.int64], scores_TC: Float32Array, graph: _Graph, *, starts_in_gap: bool
) -> Iterator[Match]:
    columns_T = graph.columns_S[states_T]
    scores_T = scores_TC[np.arange(len(states_T)), columns_T]
    is_gap_T = columns_T == _GAP
    # A gap or a wildcard emits speech where an unknown piece outscores the blank.
    has_speech_T = scores_TC[:-1, _GAP] > scores_TC[:-1, _BLANK]
    is_emitting_T = np.where(np.isin(columns_T, (_GAP, _WILDCARD_BODY)), has_speech_T, columns_T)
    word_indices_T = np.searchsorted(graph.gap_states_G, states_T, "right") - 1
    gap_counts_T, previous_gap_count = is_gap_T.cumsum(), -int(starts_in_gap)
    # Each frame of untranscribed speech is a group of its own, with a negative key.
    keys_T = np.where(is_gap_T, -1 - np.arange(len(states_T)), word_indices_T).tolist()
    for key, group in itertools.groupby(np.flatnonzero(is_emitting_T).tolist(), keys_T.__getitem__):
        frames = list(group)
        start, stop = frames[0], frames[-1] + 1
        if key < 0:
            yield Match(None, start, stop)
            continue
        confidence = 0.0
        if columns_T[start] >= _FIRST_PIECE:
            piece_starts = np.flatnonzero(np.diff(states_T[frames], prepend=-1))
            confidence = math.exp(np.maximum.reduceat(scores_T[frames], piece_starts).mean())
        follows_gap = gap_counts_T[start] > previous_gap_count
        yield Match(key, start, stop, min(confidence, 1.0), bool(follows_gap))
        previous_gap_count = int(gap_counts_T[start])
