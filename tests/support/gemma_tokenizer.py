"""A small BPE tokenizer with Gemma's structure, for recipes with `tokenizer.units: gemma`."""

from tokenizers import Tokenizer, models, normalizers, trainers

from triveni.model.settings import DEFAULT_REVISION, DEFAULT_TOWER
from triveni.pipeline.text.gemma_subset import GEMMA_TOKENIZER_FILE
from triveni.pipeline.text.vocabulary import WORD_START

BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]


def train_small_gemma_tokenizer(texts, unit_count=200):
    """Return the content of a tokenizer file. Letters absent from `texts` use byte fallback."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", WORD_START)
    trainer = trainers.BpeTrainer(
        vocab_size=len(BYTE_TOKENS) + unit_count, special_tokens=BYTE_TOKENS, show_progress=False
    )
    tokenizer.train_from_iterator((f" {word}" for text in texts for word in text.split()), trainer)
    return tokenizer.to_str().encode()


def serve_gemma_tokenizer(hub, directory, texts):
    """Add a small tokenizer to the mock Hub, in the repository that a random tower's run reads."""
    directory.mkdir(parents=True, exist_ok=True)
    (directory / GEMMA_TOKENIZER_FILE).write_bytes(train_small_gemma_tokenizer(texts))
    hub.add_repo(DEFAULT_TOWER, directory, commit=DEFAULT_REVISION, repo_type="model")
