"""`Labels` contains all three CTC targets, and the minimum frame count that they require."""

import pickle

import pytest

from triveni.errors import InputError
from triveni.pipeline.text.labels import LabelEncoder, Labels
from triveni.pipeline.text.phonetic import encode_phones
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.pipeline.text.transcript import TranscriptError
from triveni.pipeline.text.vocabulary import Vocabulary, train_tokenizer


@pytest.fixture(scope="module")
def encoder():
    models = {script: train_tokenizer(script, {}, 128) for script in ("latin", "devanagari")}
    return pickle.loads(pickle.dumps(LabelEncoder(Vocabulary(models), ["hi", "en", "mr"])))


def test_a_code_mixed_row_has_language_runs(encoder):
    text = "माझा new phone 12 आहे"
    pieces = encoder.vocabulary.encode_text(text)
    assert encoder(text, "mr") == Labels(
        pieces, encode_phones(text), language_index=2, language_runs=(3, 2, 3)
    )


@pytest.mark.parametrize("text", ["कमरा 12", "ok thanks"])
def test_monolingual_row_has_no_language_runs(encoder, text):
    assert encoder(text, "hi").language_runs == ()


def test_a_row_without_speech_has_no_targets(encoder):
    assert encoder("", NON_SPEECH) == Labels((), (), -1, ())


def test_unencodable_native_form_drops_only_native_only_row(encoder):
    assert encoder("bus", "hi", "பஸ்") == encoder("bus", "hi")
    with pytest.raises(TranscriptError, match="no_native_form"):
        encoder("bus", "hi", "பஸ்", is_native_only=True)


def test_unknown_language_error_includes_code(encoder):
    with pytest.raises(InputError, match="'ta'"):
        encoder("ok", "ta")


@pytest.mark.parametrize(
    ("labels", "frame_count"),
    [
        (Labels((), (), -1, ()), 0),
        (Labels((5, 5, 5), (2, 3, 4), 0, ()), 5),
        (Labels((5,), (2, 2, 3), 0, ()), 4),
        (Labels((5,), (2,), 0, (1, 2, 1)), 3),
        (Labels((5,), (2,), 0, (), native_pieces=(1, 1, 2)), 4),
    ],
)
def test_min_frames_counts_the_blank_between_repeats(labels, frame_count):
    assert labels.min_frames == frame_count
