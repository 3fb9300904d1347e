"""Vectorized interpolated modified Kneser-Ney estimation (Chen and Goodman), with ARPA output.

An n-gram is a row in the table of its order. It references two rows of the next lower order: its
context (without the last word) and its suffix (without the first word).
"""

import io
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from triveni.model.decoding.language_model import BOS_TOKEN, EOS_TOKEN, UNK_TOKEN

NGRAM_ORDER = 4
MAX_NGRAMS = 5_000_000
"""Rarer n-grams are pruned. The file then stays near 300 MB, and loads in seconds."""
FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)

_SPECIAL_TOKENS = (UNK_TOKEN, BOS_TOKEN, EOS_TOKEN)
_BOS_ID, _EOS_ID = _SPECIAL_TOKENS.index(BOS_TOKEN), _SPECIAL_TOKENS.index(EOS_TOKEN)

IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]


class NgramTable(NamedTuple):
    """The distinct n-grams of one order. `word_ids` is the last word of each."""

    context_rows: IntArray
    suffix_rows: IntArray
    word_ids: IntArray
    counts: IntArray


class ArpaModel(NamedTuple):
    """The contents of an ARPA file."""

    arpa: bytes
    ngram_counts: list[int]
    """The number of n-grams of each order."""


def estimate_ngram_model(
    sentences: Sequence[str], max_ngrams: int = MAX_NGRAMS, order: int = NGRAM_ORDER
) -> ArpaModel:
    """Estimate a model of n-grams up to `order` from one or more normalized sentences."""
    words, tokens = _encode_sentences(sentences)
    tables = _count_ngrams(tokens, len(words), order)
    counts = np.concatenate([table.counts for table in tables[1:]])
    # All orders share one threshold, so the context and suffix of a kept n-gram are also kept.
    rank = -max_ngrams - 1
    threshold = np.partition(counts, rank)[rank] if len(counts) > max_ngrams else 0
    masks = [np.ones(len(words), bool), *(table.counts > threshold for table in tables[1:])]

    lower, probabilities, backoffs = np.array([1 / (len(words) - 1)]), [], []
    for table, adjusted, mask in zip(tables, _compute_adjusted_counts(tables), masks, strict=True):
        discounted = mask * (adjusted - _estimate_discounts(adjusted)[adjusted.clip(max=3)])
        contexts = table.context_rows
        totals = np.bincount(contexts, adjusted, len(lower)).clip(min=1)
        backoff = 1 - np.bincount(contexts, discounted, len(lower)) / totals
        lower = discounted / totals[contexts] + backoff[contexts] * lower[table.suffix_rows]
        probabilities.append(lower)
        backoffs.append(backoff)
    sizes = [int(mask.sum()) for mask in masks]
    return ArpaModel(_format_arpa(words, tables, masks, probabilities, backoffs[1:]), sizes)


def _encode_sentences(sentences: Sequence[str]) -> tuple[pa.Array, IntArray]:
    """Return the vocabulary, and the word ids of all sentences, each between BOS and EOS."""
    lines = pa.array([" ".join(_SPECIAL_TOKENS), *sentences], pa.large_string())
    split = pc.ascii_split_whitespace(lines)
    encoded = split.flatten().dictionary_encode()
    offsets = split.offsets.to_numpy()[1:] - len(_SPECIAL_TOKENS)
    positions = np.stack([offsets[:-1], offsets[1:]], 1).ravel()
    word_ids = encoded.indices.to_numpy()[len(_SPECIAL_TOKENS) :]
    boundary_ids = np.tile([_BOS_ID, _EOS_ID], len(sentences))
    return encoded.dictionary, np.insert(word_ids, positions, boundary_ids)


def _count_ngrams(tokens: IntArray, vocabulary_size: int, order: int) -> list[NgramTable]:
    zeros, counts = np.zeros(vocabulary_size, np.int64), np.bincount(tokens, None, vocabulary_size)
    tables = [NgramTable(zeros, zeros, np.arange(vocabulary_size), counts)]
    # The last token index and the table row of each occurrence of the current order.
    ends, rows = np.arange(len(tokens)), tokens.astype(np.int64)
    for _ in range(1, order):
        extensible = np.flatnonzero(tokens[ends] != _EOS_ID)
        ends = ends[extensible] + 1
        keys, next_rows, counts = np.unique(
            rows[extensible] * vocabulary_size + tokens[ends],
            return_inverse=True,
            return_counts=True,
        )
        suffix = np.empty_like(keys)
        suffix[next_rows] = rows[extensible + 1]
        tables.append(NgramTable(keys // vocabulary_size, suffix, keys % vocabulary_size, counts))
        rows = next_rows
    return tables


def _compute_adjusted_counts(tables: Sequence[NgramTable]) -> list[IntArray]:
    """Use continuation counts for lower orders, except for n-grams that start a sentence."""
    adjusted = []
    for table, higher in itertools.pairwise(tables):
        continuations = np.bincount(higher.suffix_rows, minlength=len(table.counts))
        adjusted.append(np.where(continuations, continuations, table.counts))
    adjusted[0][_BOS_ID] = 0
    return [*adjusted, tables[-1].counts]


def _estimate_discounts(adjusted: IntArray) -> FloatArray:
    """Return the discounts for counts of 0, 1, 2 and 3+, or the fallback if data is too sparse."""
    n = np.bincount(adjusted.clip(max=5), minlength=6)
    if n[1:5].all():
        k = np.arange(1, 4)
        discounts = k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k]
        if (discounts > 0).all():
            return np.array([0, *discounts])
    return np.array(FALLBACK_DISCOUNTS)


def _format_arpa(
    words: pa.Array,
    tables: Sequence[NgramTable],
    masks: Sequence[NDArray[np.bool_]],
    probabilities: Sequence[FloatArray],
    backoffs: Sequence[FloatArray],
) -> bytes:
    file = io.BytesIO()
    sizes = "".join(f"ngram {n}={mask.sum()}\n" for n, mask in enumerate(masks, 1))
    file.write(f"\\data\\\n{sizes}".encode())
    texts = words
    for n, (table, mask) in enumerate(zip(tables, masks, strict=True)):
        if n:
            contexts = texts.take((masks[n - 1].cumsum() - 1)[table.context_rows[mask]])
            texts = _join_columns(" ", contexts, words.take(table.word_ids[mask]))
        backoff = [_format_log10(backoffs[n][mask])] if n < len(backoffs) else []
        lines = _join_columns("\t", _format_log10(probabilities[n][mask]), texts, *backoff)
        file.write(f"\n\\{n + 1}-grams:\n".encode())
        file.writelines(f"{line}\n".encode() for line in lines.to_pylist())
    file.write(b"\n\\end\\\n")
    return file.getvalue()


def _format_log10(values: FloatArray) -> pa.Array:
    return pa.array(np.log10(values).round(5)).cast(pa.large_string())


def _join_columns(separator: str, *columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
