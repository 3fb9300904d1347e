"""The `hindi` recipe on mocks of every corpus, with only its sizes and its tower overridden."""

import json
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from tests.support.corpora import build_corpora, serve_corpora
from tests.support.gemma_tokenizer import serve_gemma_tokenizer
from tests.support.models import synthesize_speech
from tests.support.processes import read_jsonl, run_triveni
from triveni.jobs.cli import main
from triveni.jobs.cli.score_output import print_scores
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.packages.run_package import install_language_model
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.stage_status import find_next_stage
from triveni.model.decoding.language_model import ARPA_FILE
from triveni.model.package.package import Package
from triveni.pipeline.audio import augmentation_audio, encode_flac
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.text.vocabulary import WORD_START
from triveni.storage.store import Store

pytestmark = pytest.mark.slow

ACCEPT_TERMS = "accept_terms=[gramvaani, mucs_hindi, indictts]"
SIZE_OVERRIDES = [
    "model={tower: {name: 'random:tiny'}, output_width: 16}",
    "model.reader={width: 16, blocks: 1, heads: 2}",
    "data={pack_frames: 750, shuffle_seconds: 60}",
    "dev={min_hours: 0.001, max_hours: 0.001}",
    "train={steps: 3, packs_per_step: 1}",
    "warm_start.pilot.train.steps=2",
    "host={device: cpu, precision: float32, compile: false, block_rows: 8, stream_actors: 1}",
    "host.threads=1",
]
VISTAAR_SETS = "commonvoice", "fleurs", "indictts", "mucs", "kathbath", "gramvaani"
SCORING_RULES = {f"vistaar/hi/{name}": "vistaar" for name in VISTAAR_SETS} | {
    "indicvoices/hi/valid": "standard",
    "lahaja/hi/test": "standard",
    "vaani_benchmark/hi/test": "vaani",
}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hindi")
    path = directory / "run"
    with (
        serve_corpora(build_corpora(directory)) as servers,
        pytest.MonkeyPatch.context() as patch,
    ):
        serve_gemma_tokenizer(servers.hub, directory / "gemma", ["आज घर देखो ticket hotel"])
        for name, value in servers.env.items():
            patch.setenv(name, value)
        cache = f"host.cache_dir={directory}/cache"
        overrides = [cache, ACCEPT_TERMS, *SIZE_OVERRIDES]
        output, _ = run_triveni("train", "hindi", "--run", path, "--json", *overrides)
        assert list(Path(servers.env["HF_HUB_CACHE"]).rglob("tokenizer.json"))
    scores = list(map(json.loads, output.splitlines()))
    return SimpleNamespace(path=path, run=RunDirectory.from_location(str(path)), scores=scores)


@pytest.fixture(scope="module")
def biased_package(job):
    """A package whose biases make each output head emit one fixed word, and a clip for it."""
    package = Package.from_directory(job.run.package)
    tokenizer = ModelProto.FromString(package.tokenizers["devanagari"])
    weights = safetensors.torch.load(package.weights)
    for row, (output, word) in enumerate([("native", "नल"), ("output", "सात")]):
        # The mock corpora contain no number words.
        tokenizer.pieces[1 + row].piece = WORD_START + word
        weights[f"{output}.pieces.devanagari.bias"][row] = 50
    tokenizers = {**package.tokenizers, "devanagari": tokenizer.SerializeToString()}
    package = replace(package, tokenizers=tokenizers, weights=safetensors.torch.save(weights))
    directory, clip = job.path.with_name("biased"), job.path.with_name("clip.flac")
    package.save_to_directory(Store(str(directory)))
    clip.write_bytes(encode_flac(synthesize_speech(1)))
    return directory, clip


def test_frozen_pilot_and_unfrozen_main_run_export_packages(job):
    for path, steps, unfrozen in ((job.path / "pilot", 2, 0), (job.path, 3, 2)):
        assert [line["skipped"] for line in read_jsonl(path / "steps.jsonl")] == [False] * steps
        package = Package.from_directory(RunDirectory.from_location(str(path)).package)
        assert package.settings.unfrozen_layers == unfrozen
    assert find_next_stage(job.run) is None


def test_evaluation_speakers_are_excluded_from_pilot_and_main_run(job):
    for run in (job.run.pilot, job.run):
        statistics = run.prep.load_record(Summary).streams
        assert len(statistics) == 8 and all(stream.rows for stream in statistics.values())
        excluded_counts = {
            name: stream.drops.get("eval_speaker") for name, stream in statistics.items()
        }
        assert {name: count for name, count in excluded_counts.items() if count} == {
            "indicvoices/hi": 5,
            "vaani/hi": 2,
            "kathbath/hi": 6,
            "gramvaani/hi": 1,
            "mucs_hindi/hi": 1,
        }


def test_pilot_and_main_run_use_the_published_augmentation_audio(job):
    for run in (job.run.pilot, job.run):
        noises, impulses = augmentation_audio.load_augmentation_audio(
            run.read_recipe().augment, run.prep.store
        )
        assert (len(noises), len(impulses)) == (3, 3)
    assert not (job.path / "pilot/archives").exists()


def test_each_set_is_scored_by_its_rule_with_and_without_language_model(job, capsys):
    assert {score["name"]: score["rule"] for score in job.scores} == SCORING_RULES
    for score in job.scores:
        assert score["clips"] == score["with_lm"]["clips"] > 0
        assert score["with_lm"]["system"] == "run (lm)"
        assert (score["cer"] is None) == (score["rule"] == "vaani")
        assert (score["sn_wer"] is None) == (score["rule"] != "standard")
    print_scores(job.run.read_recipe(), job.scores)
    assert set(SCORING_RULES) <= set(capsys.readouterr().out.split())
    card = (job.path / "package/README.md").read_text()
    assert "| WER % | WER % with LM |" in card and "MUSAN (CC-BY-4.0)" in card


def test_references_and_language_model_are_in_native_script(job):
    sets = {
        eval_set.name: eval_set
        for eval_set in load_run_eval_sets(job.run, job.run.read_recipe().eval)
    }
    reference = sets["indicvoices/hi/valid"].items[0].reference
    assert (reference.text, reference.alternatives) == ("जेबरा टिकट", ("जेबरा ticket",))
    arpa = Package.from_directory(job.run.package).extra_files[ARPA_FILE].decode()
    assert "देखो" in arpa and "ticket" not in arpa and "hotel" not in arpa


def test_replacing_the_language_model_invalidates_its_scores(job, tmp_path):
    copy = RunDirectory.from_location(str(shutil.copytree(job.path, tmp_path / "run")))
    install_language_model(copy, {ARPA_FILE: b"another"})
    assert find_next_stage(copy) == "evaluate"
    assert b"with LM" not in (copy.package / "README.md").read_bytes()
    assert copy.get_scores_file("lahaja/hi/test").read_json()["wer"] == job.scores[-2]["wer"]
    copy.checkpoints.load_latest_checkpoint().package.save_to_directory(copy.package)
    assert find_next_stage(copy) == "export"


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ([], "नल"),
        (["--mode", "native", "--digits"], "नल"),
        (["--mode", "mixed"], "सात"),
        (["--mode", "roman"], "saat"),
        (["--mode", "mixed", "--digits"], "7"),
        (["--mode", "roman", "--digits"], "7"),
    ],
)
def test_each_mode_decodes_the_matching_output_head(biased_package, flags, text, capsys):
    package, clip = biased_package
    with pytest.raises(SystemExit, match="0"):
        main(["transcribe", "--model", str(package), str(clip), *flags])
    assert capsys.readouterr().out == f"{clip}\t{text}\n"
