"""Build a script's tokenizer from a subset of the Gemma tokenizer's units.

Gemma forms a unit by merging smaller ones, which a subset may omit. So the subset is a unigram
model, scored by how often Gemma uses each unit. It segments 98.5% of its Hindi words as Gemma does.
"""

import math
from collections import Counter
from collections.abc import Mapping

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import Tokenizer

from triveni.errors import InputError
from triveni.pipeline.text.scripts import get_script
from triveni.pipeline.text.vocabulary import WORD_START, filter_encodable_words

GEMMA_TOKENIZER_FILE = "tokenizer.json"


def build_subset_tokenizer(
    script: str, word_counts: Mapping[str, int], piece_count: int, gemma_tokenizer: bytes
) -> bytes:
    """Build a SentencePiece model of the `piece_count` most frequent units, plus every letter.

    `gemma_tokenizer` is the content of `GEMMA_TOKENIZER_FILE`. Equal counts give identical bytes.
    """
    if piece_count < 1:
        raise InputError(f"The {script} tokenizer needs at least 1 piece, not {piece_count}.")
    tokenizer, alphabet = _load_gemma_tokenizer(gemma_tokenizer), get_script(script).alphabet
    usage = Counter[str]()
    for word, count in filter_encodable_words(word_counts, alphabet).items():
        for unit in tokenizer.encode(f" {word}", add_special_tokens=False).tokens:
            usage[unit] += count
    letters = WORD_START + alphabet
    # This excludes Gemma's byte fallback tokens, such as <0xE0>.
    ranked = sorted(filter(set(letters).issuperset, usage), key=lambda unit: (-usage[unit], unit))
    counts = {unit: usage[unit] or 1 for unit in (*ranked[:piece_count], *letters)}

    model, total = ModelProto(), sum(counts.values())
    model.normalizer_spec.name = "identity"
    model.pieces.add(piece="<unk>", type=ModelProto.SentencePiece.UNKNOWN)
    for unit, count in counts.items():
        model.pieces.add(piece=unit, score=math.log(count / total))
    return model.SerializeToString()


def _load_gemma_tokenizer(content: bytes) -> Tokenizer:
    try:
        return Tokenizer.from_buffer(content)
    except ValueError:
        raise InputError(
            f"The tower's {GEMMA_TOKENIZER_FILE} is not a tokenizer. Download it again."
        ) from None
