"""Alignment of scripted network outputs, whose true word times are known."""

import io
import itertools
import random
import string
import tracemalloc

import numpy as np
import pytest
import torch
import torchaudio.functional

from triveni.errors import InputError
from triveni.model.alignment import viterbi
from triveni.model.alignment.aligner import Aligner
from triveni.model.alignment.emissions import EmissionStore
from triveni.model.alignment.text import split_words
from triveni.model.inference.chunking import RecordingEnd
from triveni.model.inference.streaming_encoder import EncodedFrames, EncodedRecordingEnd
from triveni.pipeline.batch import FRAME_RATE, FRAME_SAMPLES
from triveni.pipeline.text.normalization import normalize_text
from triveni.pipeline.text.scripts import to_language_table
from triveni.pipeline.text.vocabulary import BLANK_ID, Vocabulary, train_tokenizer

VOCABULARY = Vocabulary(
    {
        "latin": train_tokenizer("latin", {}, 90),
        "devanagari": train_tokenizer("devanagari", {}, 140),
    }
)
LANGUAGES = to_language_table(["en", "hi", "mr"])
LOUD_FRAME = np.resize(np.array([3000, -3000], np.int16), FRAME_SAMPLES)


def make_sentences(count, seed=0):
    rng = random.Random(seed)

    def make_word():
        return "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 6)))

    return [" ".join(make_word() for _ in range(7)).capitalize() + "." for _ in range(count)]


class ScriptedSpeech:
    """Sentences with pauses between them. A piece lasts two frames, and is emitted in one."""

    def __init__(self, sentences, delay_frames=0, error_rate=0.0, pause_frames=20):
        self.word_times, self._error_rate = [], error_rate
        symbols, is_speech = [BLANK_ID] * pause_frames, [False] * pause_frames
        for sentence in sentences:
            for word in normalize_text(sentence).split():
                start = len(symbols)
                for piece in VOCABULARY.encode_text(word):
                    symbols += [piece, BLANK_ID]
                    is_speech += [True, True]
                self.word_times.append((start / FRAME_RATE, len(symbols) / FRAME_RATE))
            symbols[-1] = symbols[-2]  # Otherwise two delays would fit equally well.
            symbols += [BLANK_ID] * pause_frames
            is_speech += [False] * pause_frames
        self._symbols, self._is_speech = np.roll(symbols, delay_frames), np.array(is_speech)

    def generate_events(self):
        rng = np.random.default_rng(0)
        for start in range(0, len(self._symbols), 500):
            symbols = self._symbols[start : start + 500]
            yield (self._is_speech[start : start + 500, None] * LOUD_FRAME).ravel()
            frames, logits = (
                np.arange(len(symbols)),
                np.zeros((len(symbols), len(VOCABULARY)), "f4"),
            )
            logits[frames, symbols] = 10
            is_piece_start = (symbols != BLANK_ID) & (np.diff(symbols, prepend=symbols[0]) != 0)
            is_wrong = is_piece_start & (rng.random(len(symbols)) < self._error_rate)
            logits[frames[is_wrong], rng.integers(1, 30, is_wrong.sum())] = 12
            yield EncodedFrames(torch.from_numpy(logits).log_softmax(1), None, None)
        end = RecordingEnd(len(self._symbols) * FRAME_SAMPLES)
        yield EncodedRecordingEnd(end, [0.5, 0.2, 0.3])

    def align_lines(self, lines, language=None):
        aligner = Aligner(split_words(lines), VOCABULARY, LANGUAGES, language)
        return aligner.align_events(self.generate_events())


def get_word_times(alignment):
    return [(word.start, word.end) for word in alignment.spoken_words]


def get_segment_texts(alignment):
    return [segment.text for segment in alignment.segments]


@pytest.mark.parametrize("seed", range(10))
def test_path_without_gaps_equals_torchaudio(seed, monkeypatch):
    monkeypatch.setattr(viterbi, "WORD_BOUNDARY_COST", 1e4)
    monkeypatch.setattr(viterbi, "UNKNOWN_PIECE_COST", 50)
    rng = np.random.default_rng(seed)
    words = [tuple(rng.integers(1, 4, rng.integers(1, 4)).tolist()) for _ in range(6)]
    logits = torch.full((50, len(VOCABULARY)), -30.0)
    logits[:, :4] = torch.from_numpy(rng.normal(0, 2, (50, 4)))
    store = EmissionStore(io.BytesIO(), VOCABULARY, ["latin"])
    store.append_frames(log_probs := logits.log_softmax(1).half().float())
    targets = [viterbi.Target(word, is_sentence_start=False) for word in words]
    matches = viterbi.align_window(store.read_frames(0, 50), targets, starts_in_gap=False)

    piece_ids = torch.tensor([[piece for word in words for piece in word]])
    path, scores = torchaudio.functional.forced_align(log_probs[None], piece_ids)
    spans = iter(torchaudio.functional.merge_tokens(path[0], scores[0]))
    word_spans = [list(itertools.islice(spans, len(word))) for word in words]
    expected = [(index, s[0].start, s[-1].end) for index, s in enumerate(word_spans)]
    assert [match[:3] for match in matches if match.word_index is not None] == expected


@pytest.mark.parametrize("delay_frames", [0, 3, 9])
def test_word_times_are_corrected_for_the_emission_delay(delay_frames):
    sentences = make_sentences(25)  # Several windows.
    speech = ScriptedSpeech(sentences, delay_frames)
    alignment = speech.align_lines(sentences)
    assert alignment.emission_delay == delay_frames / FRAME_RATE
    assert get_word_times(alignment) == speech.word_times
    assert all(0.9 < word.confidence <= 1 for word in alignment.spoken_words)
    assert get_segment_texts(alignment) == sentences and not alignment.untranscribed


@pytest.mark.parametrize("seed", range(3))
def test_segments_exclude_untranscribed_speech_and_unspoken_text(seed):
    rng, sentences = random.Random(seed), make_sentences(30, seed)
    missing = rng.sample(sentences, 4)
    lines = [sentence for sentence in sentences if sentence not in missing]
    expected_texts, added = list(lines), make_sentences(4, seed + 100)
    for sentence in added:
        lines.insert(rng.randrange(len(lines)), sentence)
    speech = ScriptedSpeech(sentences, delay_frames=5, error_rate=0.2)
    alignment = speech.align_lines(lines)
    assert get_segment_texts(alignment) == expected_texts
    unspoken = [word for word in alignment.words if isinstance(word, str)]
    assert sorted(unspoken) == sorted(" ".join(added).split())
    for index, sentence in enumerate(sentences):
        start, end = speech.word_times[7 * index][0], speech.word_times[7 * index + 6][1]
        spans = alignment.untranscribed if sentence in missing else alignment.segments
        assert any(span.start <= start and end <= span.end for span in spans)
    assert all(a.end <= b.start for a, b in itertools.pairwise(alignment.segments))


def test_long_gaps_and_an_excerpt_in_advance_do_not_displace_the_alignment():
    first, second, other = make_sentences(12), make_sentences(12, 1), make_sentences(25, 2)
    book = make_sentences(600, 3)
    speech = ScriptedSpeech([second[5], *first, *other, *second], error_rate=0.1)
    alignment = speech.align_lines([*book[:200], *first, *book[200:400], *second, *book[400:]])
    assert get_segment_texts(alignment) == [*first, *second]


def test_unrelated_transcript_has_no_words():
    alignment = ScriptedSpeech(make_sentences(10)).align_lines(make_sentences(50, 1))
    assert not alignment.spoken_words and not alignment.segments


def test_numbers_symbols_and_other_scripts_are_wildcards():
    spoken = "in nineteen eighty four salt and pepper cost five rupees at tokyo markets"
    speech = ScriptedSpeech([spoken], delay_frames=4)
    text = "“In 1984, SALT & pepper — cost ₹5 at 東京 markets!”"
    alignment = speech.align_lines([f"00:12 NARRATOR: [music] {text} (laughs)"])
    assert alignment.words[:2] == ("00:12", "NARRATOR:")
    assert get_segment_texts(alignment) == [text]
    wildcards = {word.text: word for word in alignment.spoken_words if not word.confidence}
    assert list(wildcards) == ["1984,", "&", "₹5", "東京"]
    expected_times = speech.word_times[1][0], speech.word_times[3][1]
    assert (wildcards["1984,"].start, wildcards["1984,"].end) == expected_times


@pytest.mark.parametrize("marker", ["[inaudible]", "(unclear)", "<unk>", "(( ))", "???"])
def test_segment_never_contains_an_unknown_speech_marker(marker):
    sentences = make_sentences(3)
    lines = [sentences[0], sentences[1].replace(" ", f" {marker} ", 1), sentences[2]]
    alignment = ScriptedSpeech(sentences).align_lines(lines)
    assert len(alignment.spoken_words) == len(alignment.words) == 21
    assert get_segment_texts(alignment) == sentences[::2]


def test_segments_last_2_to_20_seconds():
    too_long = " ".join(make_sentences(8)).replace(".", "")
    sentences = ["Yes.", "No.", "Maybe so.", too_long, *make_sentences(1, 1)]
    alignment = ScriptedSpeech(sentences, pause_frames=8).align_lines(sentences)
    assert get_segment_texts(alignment) == ["Yes. No. Maybe so.", sentences[-1]]
    assert all(2 <= segment.end - segment.start <= 20 for segment in alignment.segments)


@pytest.mark.parametrize(("language", "expected"), [(None, "mr"), ("hi", "hi")])
def test_code_mixed_segment_has_the_language_of_its_script(language, expected):
    sentences = ["मुझे online train ticket चाहिए।", "Please book another ticket today."]
    alignment = ScriptedSpeech(sentences).align_lines(sentences, language)
    assert [segment.language for segment in alignment.segments] == [expected, "en"]


def test_transcript_in_an_unknown_script_is_rejected():
    with pytest.raises(InputError, match=r"only 1 of the transcript's 5 words.*latin, devanagari"):
        Aligner(split_words(["இது ஒரு நல்ல நாள் ok"]), VOCABULARY, LANGUAGES)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_emissions():
    def measure_peak_bytes(sentence_count):
        speech = ScriptedSpeech(sentences := make_sentences(sentence_count))
        tracemalloc.start()
        try:
            assert len(speech.align_lines(sentences).segments) == sentence_count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(90) < 1.2 * measure_peak_bytes(30)
