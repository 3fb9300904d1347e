"""A saved package preserves its vocabulary, and loading rejects corrupt files or another tower."""

import numpy as np
import pytest
import safetensors.torch

from tests.support.models import TINY_TOWER, load_cached_weights
from triveni.errors import InputError
from triveni.model.decoding.settings import Decoding
from triveni.model.heads.heads import Heads
from triveni.model.inference.recogniser import Recogniser
from triveni.model.package.package import Package
from triveni.model.settings import ModelSettings, TowerSource
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.vocabulary import Vocabulary, count_words, train_tokenizer
from triveni.storage.store import Store

EDGE_CASE_WORDS = "ఫైల్\u200cను क्\u200dष അവൻ അവന്\u200d ज\u093cरा \u095bरा ਖ਼ਬਰ ہے بھی کہ هم don't"


@pytest.fixture
def package(tmp_path):
    words = count_words([normalize_text(EDGE_CASE_WORDS)])
    vocabulary = Vocabulary({s: train_tokenizer(s, counts, 160) for s, counts in words.items()})
    settings = ModelSettings(tower=TowerSource(name=TINY_TOWER))
    heads = Heads(settings, load_cached_weights(TINY_TOWER), vocabulary.piece_counts, 1)
    Package(
        settings=settings,
        tower_fingerprint=load_cached_weights(TINY_TOWER).compute_fingerprint(),
        languages=("en",),
        tokenizers=vocabulary.models,
        weights=safetensors.torch.save(heads.state_dict()),
        step=1,
    ).save_to_directory(Store(str(tmp_path)))
    return tmp_path


def test_joiners_and_variant_letters_round_trip_through_package(package):
    vocabulary, text = Recogniser.load(package).vocabulary, normalize_text(EDGE_CASE_WORDS)
    assert len(text.split()) == len(EDGE_CASE_WORDS.split())
    assert vocabulary.decode_ids(vocabulary.encode_text(text)) == text


def test_checksum_error_names_the_corrupt_file(package):
    (package / "tokenizers/telugu.model").write_bytes(b"")
    with pytest.raises(InputError, match=r"telugu\.model does not match its checksum"):
        Recogniser.load(package)


def test_tower_fingerprint_mismatch_is_rejected(package):
    original = Package.from_directory(Store(str(package)))
    Package(**vars(original) | {"tower_fingerprint": "0"}).save_to_directory(Store(str(package)))
    with pytest.raises(InputError, match="is not the tower"):
        Recogniser.load(package)


def test_recordings_of_one_batch_have_their_own_decoding(package):
    recogniser = Recogniser.load(package)
    clip = np.random.default_rng(0).normal(0, 0.1, 64_000) * np.tile(np.linspace(0, 1, 8000), 8)
    recordings = [clip, b"not audio", clip, clip[:0]]
    decodings = [Decoding(), Decoding(), Decoding(decode="beam", script_rules=False), Decoding()]
    first, error, second, empty = recogniser.transcribe_each(recordings, decodings=decodings)
    assert isinstance(error, InputError) and not empty.text
    assert first.text == recogniser.transcribe(clip).text != second.text
    assert second.text == Recogniser.load(package, decoding=decodings[2]).transcribe(clip).text
    with pytest.raises(ValueError, match="shorter"):
        list(recogniser.transcribe_each(recordings, decodings=decodings[:1]))
