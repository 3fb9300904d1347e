"""A vocabulary of a few pieces, and random or scripted network outputs for decoder tests."""

from types import SimpleNamespace

import numpy as np
import torch

from triveni.model.decoding.decoder import Decoder
from triveni.model.decoding.settings import Decoding

PIECES = {
    "devanagari": ["▁", "▁क", "म", "ा", "▁ि"],
    "arabic": ["▁ک", "م", "\u064e"],
    "tamil": ["▁", "▁க", "ம", "ா"],
    "latin": ["▁", "▁a", "a", "b"],
}
LANGUAGES = ("hi", "mr", "ur", "ta", "en")


def make_fake_vocabulary(pieces):
    """Return the `Vocabulary` attributes that a decoder reads, from pieces by script."""
    return SimpleNamespace(
        scripts=tuple(pieces),
        piece_counts={script: len(block) for script, block in pieces.items()},
        pieces=["_", *(piece for block in pieces.values() for piece in block)],
        script_by_id=["", *(script for script, block in pieces.items() for _ in block)],
    )


VOCABULARY = make_fake_vocabulary(PIECES)


def make_decoder(pieces=PIECES, languages=LANGUAGES, extra_files=None, **settings):
    """Return a `Decoder` on a fake vocabulary. `settings` are fields of `Decoding`."""
    return Decoder(make_fake_vocabulary(pieces), languages, Decoding(**settings), extra_files or {})


def make_random_outputs(seed, frame_count, symbol_count=None, languages=LANGUAGES, blank_bias=3.0):
    """Return log-probabilities, frame LID that is constant for 40 frames, and a posterior."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2.5, (frame_count, symbol_count or len(VOCABULARY.pieces)))
    logits[:, 0] += blank_bias * rng.choice([0, 1, 5], frame_count).repeat(7)[:frame_count]
    lid = rng.normal(0, 3, (frame_count, 1 + len(languages))).repeat(40, 0)[:frame_count]
    log_probs, lid = (torch.tensor(x).float().log_softmax(-1) for x in (logits, lid))
    return log_probs, lid, rng.dirichlet(np.ones(len(languages))).tolist()


def make_scripted_outputs(*language_spans):
    """Return log-probabilities and frame LID for (language, space-separated frames) pairs.

    `▁க/▁क` is one frame, with a close second-best piece.
    """
    rows, lid = [], []
    for language, frames in language_spans:
        for frame in frames.split():
            rows.append(torch.full([len(VOCABULARY.pieces)], -12.0))
            for rank, piece in enumerate(frame.split("/")):
                rows[-1][VOCABULARY.pieces.index(piece)] = -rank / 2
            lid.append(torch.full([1 + len(LANGUAGES)], -6.0))
            lid[-1][1 + LANGUAGES.index(language)] = 0
    return torch.stack(rows).log_softmax(-1), torch.stack(lid).log_softmax(-1)


def decode_outputs(
    decoder, log_probs, lid_log_probs, posterior=None, *, streaming=False, split_indices=()
):
    """Decode one recording to words, feeding it in parts that are split at `split_indices`."""
    stream = decoder.create_stream(streaming=streaming)
    indices = list(split_indices)
    parts = zip(log_probs.tensor_split(indices), lid_log_probs.tensor_split(indices), strict=True)
    words = [word for part in parts for word in stream.decode_log_probs(*part)]
    return words + stream.flush_words(posterior or lid_log_probs[:, 1:].exp().mean(0).tolist())


def join_word_texts(words):
    return " ".join(word.text for word in words)
