"""On synthetic versions of every corpus, no evaluation or dev speaker's data reaches training."""

import pyarrow.parquet as pq
import pytest

from tests.support import corpora as synthetic_corpora
from tests.support.corpora import HELD_OUT_LOANWORDS, LOANWORDS, MARKER_WORDS, has_marker_tone
from tests.support.corpora.words import WORDS_BY_LANGUAGE
from tests.support.local_loader import LocalWorkers, run_tasks_inline
from tests.support.prep_runs import read_held_out_clips
from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.preparation.pins import compute_data_digests
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.pipeline.hub import get_hub_client
from triveni.pipeline.prep import tokenizer_training
from triveni.pipeline.prep.directory import Lexicon, Summary
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.text.vocabulary import train_tokenizer
from triveni.storage.store import Store

pytestmark = pytest.mark.slow

INHERITED_SCRIPTS = ("devanagari", "latin", "tamil", "kannada")
EXTRA_CORPORA_OVERRIDES = [
    "streams=[{corpus: shrutilipi, language: hi}, {corpus: mucs, language: hi},"
    " {corpus: gramvaani}, {corpus: fleurs, language: hi}, {corpus: kathbath, language: hi}]",
    "eval=[{corpus: mucs, language: hi, split: [test, blind]}, {corpus: gramvaani, split: dev},"
    " {corpus: vistaar, split: [kathbath, kathbath_noisy, gramvaani, commonvoice, mucs]},"
    " {corpus: indiccontext, language: hi, split: code-mixed}]",
]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    return synthetic_corpora.build_corpora(tmp_path_factory.mktemp("corpora"))


@pytest.fixture(scope="module")
def servers(corpora):
    with synthetic_corpora.serve_corpora(corpora) as servers, pytest.MonkeyPatch.context() as patch:
        for name, value in servers.env.items():
            patch.setenv(name, value)
        yield servers
    get_hub_client.cache_clear()


@pytest.fixture(scope="module")
def runs_root(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture(scope="module")
def run_prep(servers, runs_root):
    def prepare_recipe(name, run_name, *overrides, **options):
        defaults = [
            "augment={probability: 0, codec_probability: 0}",
            f"host.cache_dir={runs_root}/cache",
        ]
        recipe = load_recipe(name, [*defaults, "train.steps=1", *overrides])
        options.setdefault("shared_store", Store(str(runs_root / "shared")))
        return prepare_run(
            recipe,
            RunDirectory.from_location(str(runs_root / run_name)),
            None,
            run_tasks_inline,
            **options,
        )

    return prepare_recipe


@pytest.fixture(scope="module")
def tokenizer_words():
    """Every word that any tokenizer of this module is trained on."""
    words = set()

    def record_words(script, counts, pieces, model_type):
        words.update(counts)
        return train_tokenizer(script, counts, pieces, model_type)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tokenizer_training, "train_tokenizer", record_words)
        yield words


@pytest.fixture(scope="module")
def pilot(run_prep, tokenizer_words):
    return run_prep("pilot", "pilot", "drop_eval=[]")


@pytest.fixture(scope="module")
def full(run_prep, pilot):
    return run_prep("full_warm", "full", "drop_eval=[]", parent_prep=pilot.prep_directory)


@pytest.fixture(scope="module")
def extras(run_prep, tokenizer_words):
    return run_prep("fleurs", "extras", *EXTRA_CORPORA_OVERRIDES)


def read_epoch_samples(loader):
    """Yield the samples of every speech row that the decoder passes to the planner."""
    workers, statistics = LocalWorkers(loader), loader.prep_directory.load_record(Summary).streams
    for name in workers.sources.keys() - {"negatives"}:
        _, clips = workers.request_block(name, 0, statistics[name].rows)
        yield from (clip.samples for clip in clips)


def read_texts(loader, name):
    [stream] = (stream for stream in loader.corpus.streams if stream.name == name)
    return pq.read_table(loader.prep_directory.get_rows_file(stream).url)["text"].to_pylist()


def get_speakers(corpora, all_samples):
    clips = (corpora.clips[samples[0] - 1] for samples in all_samples)
    return {(clip.corpus, clip.speaker) for clip in clips if clip.speaker}


@pytest.mark.parametrize("stage", ["pilot", "full", "extras"])
def test_no_leaked_row_reaches_a_batch(request, stage):
    epoch = list(read_epoch_samples(request.getfixturevalue(stage)))
    assert len(epoch) > 50
    assert not any(map(has_marker_tone, epoch))


def test_leaked_rows_reach_training_without_evaluation_sets(run_prep, monkeypatch):
    monkeypatch.setattr(tokenizer_training, "train_tokenizer", train_tokenizer)
    streams = "streams=[{corpus: indicvoices, language: hi}, {corpus: kathbath, language: hi}]"
    no_dev = "dev={min_hours: 0, fraction: 0}"
    unfiltered = run_prep("fleurs", "exposed", streams, no_dev, "eval=[]")
    assert any(map(has_marker_tone, read_epoch_samples(unfiltered)))
    assert (
        HELD_OUT_LOANWORDS["hi"] in unfiltered.prep_directory.load_record(Lexicon).languages["hi"]
    )
    valid = "eval=[{corpus: indicvoices, language: [hi, bn], split: valid}]"
    filtered = run_prep("fleurs", "guarded", streams, no_dev, valid)
    assert filtered.prep_directory.load_record(Lexicon).languages == {"hi": LOANWORDS["hi"]}


def test_no_marker_word_reaches_tokenizer_or_lexicon(full, extras, tokenizer_words):
    assert {words.house for words in WORDS_BY_LANGUAGE.values()} <= tokenizer_words
    assert tokenizer_words.isdisjoint(MARKER_WORDS.values())
    lexicon = full.prep_directory.load_record(Lexicon).languages
    assert all(set() < lexicon[code].items() <= LOANWORDS[code].items() for code in LOANWORDS)


def test_selected_and_dropped_counts_cover_every_row(corpora, full):
    statistics = full.prep_directory.load_record(Summary).streams
    for stream in full.corpus.streams:
        if stream.corpus not in ("librispeech", "noise"):
            stats, rows = statistics[stream.name], corpora.get_clips(stream.corpus, stream.language)
            assert stats.rows + sum(stats.drops.values()) == len(rows), stream.name
            if not stream.code_mixed_only:
                excluded = sum(n for reason, n in stats.drops.items() if reason.startswith("eval_"))
                assert excluded == sum(clip.has_marker_word for clip in rows), stream.name
                if not stats.estimated:
                    usable = sum(clip.seconds for clip in rows if not clip.fault)
                    assert stats.seconds_before == pytest.approx(usable), stream.name
    assert statistics["voxpopuli/en"].drops["filtered"] == 1
    assert statistics["indicvoices/hi"].drops["eval_recording"] == 1
    assert not statistics["peoples_speech/en"].estimated and not statistics["vaani/hi/cm"].estimated
    odia, tamil = statistics["kathbath/or"], statistics["indicvoices/ta"]
    assert (odia.rows, odia.download_bytes) == (0, 0) and odia.seconds_before
    assert tamil.download_bytes and tamil.pieces >= tamil.words > 0


def test_dev_speakers_and_recordings_are_excluded_in_both_stages(corpora, pilot, full):
    dev = get_speakers(corpora, (clip.samples for clip in read_held_out_clips(full)))
    assert {"indicvoices", "peoples_speech"} <= {corpus for corpus, _ in dev}
    assert dev & get_speakers(corpora, (clip.samples for clip in read_held_out_clips(pilot)))
    assert dev.isdisjoint(
        get_speakers(corpora, [*read_epoch_samples(pilot), *read_epoch_samples(full)])
    )
    assert {clip.language for clip in read_held_out_clips(full)} == set(WORDS_BY_LANGUAGE)


def test_the_full_run_keeps_the_pilots_exclusion_and_tokenizers(pilot, full):
    before, after = (vars(loader.prep_directory.load_record(Exclusion)) for loader in (pilot, full))
    assert not before.pop("text_ids")
    assert all(before[name] and set(before[name]) <= set(after[name]) for name in before)
    assert {
        script: full.prep_directory.read_tokenizers()[script] for script in INHERITED_SCRIPTS
    } == pilot.prep_directory.read_tokenizers()


def test_kathbath_loanwords_are_rewritten_in_targets_and_alternatives_only(full):
    words = {word for text in read_texts(full, "kathbath/hi") for word in text.split()}
    assert "ticket" in words and "टिकट" not in words
    clip = read_held_out_clips(full, "kathbath/hi/clean-known")[0]
    assert (clip.text, clip.native, clip.alternatives) == ("जेबरा टिकट", clip.text, ("जेबरा ticket",))
    assert "the loanword lexicon" in compute_data_digests(full.pinned_shards, full.prep_directory)


def test_clips_keep_their_native_form_and_other_transcripts(full):
    clip = read_held_out_clips(full, "vaani_benchmark/hi/test")[0]
    assert (clip.text, clip.native) == ("जेबरा ticket", "जेबरा टिकट")
    assert clip.alternatives == ("जेबरा टिकट", "जेबरा टिकट देखो")
    assert len(clip.published) == 3 and "।" in "".join(clip.published)


def test_notes_report_speaker_id_anomalies(full):
    notes = "\n".join(full.prep_directory.load_record(Summary).notes)
    assert "voxpopuli/en, 12 have the placeholder 'None'" in notes
    assert "kathbath/hi, 2 have two speaker ids" in notes
    assert "1 does not match speaker_in" in notes
    assert "1 speaker id of indicvoices occurs in several languages" in notes


def test_a_second_run_downloads_no_archive(run_prep, servers, pilot):
    servers.file_server.requests.clear()
    eval_sets = "eval=[{corpus: kathbath, language: ta, split: clean-known}]"
    second_run = run_prep(
        "fleurs", "again", "streams=[{corpus: kathbath, language: ta}]", eval_sets
    )
    assert (
        read_held_out_clips(second_run, "kathbath/ta/clean-known")
        and not servers.file_server.requests
    )


def test_one_error_names_every_source_that_cannot_be_read(
    run_prep, servers, runs_root, monkeypatch
):
    monkeypatch.setenv("HF_TOKEN", "hf_without_access")
    monkeypatch.setenv("TRIVENI_ARCHIVE_MIRROR", f"{servers.file_server.url}/nowhere")
    get_hub_client.cache_clear()
    streams = "streams=[{corpus: fleurs, language: hi}, {corpus: vaani, language: hi}]"
    eval_sets = "eval=[{corpus: lahaja}, {corpus: vistaar, split: fleurs}]"
    with pytest.raises(InputError, match=r"vaani/hi: .*gated") as caught:
        run_prep("fleurs", "refused", streams, eval_sets)
    assert "add [lahaja/hi/test, vistaar/hi/fleurs] to drop_eval" in str(caught.value)

    streams = "streams=[{corpus: fleurs, language: hi}]"
    with pytest.raises(InputError, match=r"add \[vistaar/hi/fleurs\] to drop_eval"):
        run_prep("fleurs", "refused", streams, eval_sets, "drop_eval=[lahaja/hi/test]")
    loader = run_prep(
        "fleurs", "refused", streams, eval_sets, "drop_eval=[lahaja/hi/test, vistaar/hi/fleurs]"
    )
    assert not loader.prep_directory.load_record(Summary).eval
