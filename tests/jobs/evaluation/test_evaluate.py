"""Systems are compared on the same clips, each transcribed once, even across interruptions."""

import json
import shutil
import sys
from collections import Counter

import numpy as np
import pytest

from tests.support.local_loader import write_recipe
from tests.support.models import synthesize_speech
from tests.support.processes import (
    get_process_tree,
    kill_processes,
    read_jsonl,
    run_triveni,
    start_triveni,
    wait_until,
)
from tests.support.shards import make_row, write_shard, write_stream
from tests.support.untrained_run import create_untrained_run
from triveni.errors import InputError
from triveni.jobs.cli import main
from triveni.jobs.evaluation import conditions
from triveni.jobs.evaluation.baselines import PINNED_BASELINES, resolve_baseline
from triveni.jobs.evaluation.benchmark import is_redistributable
from triveni.jobs.evaluation.file_scoring import score_files
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.model.settings import Compute

ORACLE_SOURCE = """
import pathlib, time
from tests.support.shards import TEXTS_BY_LANGUAGE

def oracle(samples, language):
    number, directory = round(samples[0] * 32768), pathlib.Path({directory!r})
    while number == 240 and (directory / "pause").exists():
        (directory / "paused").touch()
        time.sleep(0.05)
    with (directory / "calls").open("a") as calls:
        print(len(samples), samples.sum(), sep=":", file=calls)
    if language == "hi" and number == 300:
        return None
    return TEXTS_BY_LANGUAGE[language][number % 3] if language else ""
"""


@pytest.fixture(scope="module")
def test_directory(tmp_path_factory):
    test_directory = tmp_path_factory.mktemp("evaluate")
    streams = [
        write_stream(test_directory, "talk", range(20)),
        write_stream(test_directory, "baat", range(50, 70), "hi"),
    ]
    edge_case_rows = [
        make_row(280, seconds=0.1),
        make_row(281, seconds=9),
        make_row(282, audio=None),
    ]
    write_shard(test_directory / "english/z.parquet", edge_case_rows)
    sets = [
        write_stream(test_directory, "english", range(200, 260), licence="CC0-1.0")
        | {"name": "read/en"},
        write_stream(test_directory, "hindi", range(300, 310), "hi") | {"name": "read/hi"},
        write_stream(test_directory, "noise", range(400, 404)) | {"language": "none"},
    ]
    create_untrained_run(test_directory, write_recipe(test_directory, streams, eval=sets))
    (test_directory / "systems.py").write_text(ORACLE_SOURCE.format(directory=str(test_directory)))
    return test_directory


def build_evaluate_arguments(test_directory, *options):
    baseline = ["--baseline", f"{test_directory}/systems.py:oracle", "--corrupt", "babble-10db"]
    return "evaluate", test_directory / "run", *baseline, "--pairs", 4, "--json", *options


@pytest.fixture(scope="module")
def result_rows(test_directory):
    output, _ = run_triveni(
        *build_evaluate_arguments(
            test_directory, "--workers", 2, "--benchmark", test_directory / "benchmark"
        )
    )
    return [json.loads(line) for line in output.splitlines()]


def find_row(rows, **expected_labels):
    [row] = [
        row
        for row in rows
        if ({"condition": "clean", "subset": "all"} | expected_labels).items() <= row.items()
    ]
    return row


def test_scores_all_clips_that_every_system_supports(result_rows):
    english = find_row(result_rows, system="oracle", set="read/en")
    assert (english["clips"], english["unreadable"], english["speakers"]) == (63, 1, 13)
    assert english["wer"] == pytest.approx(100 * 2 / 126)
    assert english["difference_intervals"]["cer"][1] < 0 and english["versus"] == "run"
    systems = "run", "run (given)", "run (unconstrained)", "oracle"
    assert [find_row(result_rows, system=name, set="read/hi")["clips"] for name in systems] == [
        9
    ] * 4
    assert find_row(result_rows, system="oracle", set="read/hi", subset="code-mixed")["clips"] == 3
    assert (
        find_row(result_rows, system="run", set="pairs/hi+en", condition="babble-10db")["clips"]
        == 4
    )
    assert find_row(result_rows, system="oracle", set="noise")["false_speech"] == 0
    [mean] = [
        r
        for r in result_rows
        if (r["kind"], r["system"], r.get("condition")) == ("family", "oracle", "clean")
    ]
    assert (mean["family"], mean["wer"]) == ("read", pytest.approx(english["wer"] / 2))
    lid = next(row for row in result_rows if row["kind"] == "lid")
    assert {code: sum(row.values()) for code, row in lid["confusion"].items()} == {
        "en": 63,
        "hi": 9,
    }


def test_benchmark_rescores_identically_and_omits_unlicensed_references(
    test_directory, result_rows
):
    directory = test_directory / "benchmark"
    assert len(clips := read_jsonl(directory / "clips.jsonl")) == 63 + 9 + 4 + 4
    assert {clip["set"] for clip in clips if "source_id" in clip} == {"read/en"}
    cached = map(read_jsonl, (test_directory / "run/evaluation/outputs").rglob("*.jsonl"))
    assert {"200.flac", "300.flac"} <= {line.get("source_id") for f in cached for line in f}
    assert [path.name for path in (directory / "references").rglob("*.jsonl")] == ["en.jsonl"]
    outputs = [directory / f"outputs/{number}/clean/read/en.jsonl" for number in (1, 4)]
    _, rescored = score_files(
        directory / "references/read/en.jsonl",
        outputs,
        rule="standard",
        language=None,
        markup="plain",
    )
    row = find_row(result_rows, system="oracle", set="read/en")
    assert all(rescored[key] == row[key] for key in ("cer", "intervals", "difference_intervals"))


def test_killed_evaluation_resumes_to_identical_results_on_fewer_workers(
    test_directory, result_rows
):
    first_run_calls = Counter((test_directory / "calls").read_text().split())
    assert first_run_calls.total() == 2 * (63 + 10 + 4) + 4
    (test_directory / "calls").unlink()
    (test_directory / "pause").touch()
    # The package is copied, and the sets come from the recipe, so nothing of the run is used.
    package = shutil.copytree(test_directory / "run/package", test_directory / "elsewhere/run")
    command = [
        "evaluate",
        package,
        *build_evaluate_arguments(
            test_directory,
            "--recipe",
            test_directory / "recipe.yaml",
            "--out",
            test_directory / "out",
        )[2:],
    ]
    process = start_triveni(*command)
    wait_until(lambda: (test_directory / "paused").exists() or process.poll() is not None)
    kill_processes(get_process_tree(process))
    process.communicate()
    (test_directory / "pause").unlink()
    output, _ = run_triveni(*command)
    rows = [json.loads(line) for line in output.splitlines()]
    # Unlike its run, a copied package does not record its training speakers.
    assert False in [row.pop("leakage_checked", True) for row in rows]
    assert rows == result_rows
    repeated_calls = Counter((test_directory / "calls").read_text().split()) - first_run_calls
    assert repeated_calls.total() == 240 - 232  # Only the start of the interrupted block.


def test_subset_is_a_seeded_sample_or_the_first_clips(test_directory):
    run = RunDirectory.from_location(str(test_directory / "run"))
    [eval_set] = load_run_eval_sets(run, run.read_recipe().eval[:1])
    small, large, reseeded = (
        eval_set.select_subset(n, take_first=False, seed=s).items
        for n, s in [(5, 0), (20, 0), (20, 1)]
    )
    assert len(small) == 5 and set(small) < set(large) != set(reseeded)
    assert eval_set.select_subset(20, take_first=True, seed=0).items == eval_set.items[:20] != large


@pytest.mark.parametrize("name", conditions.CORRUPTIONS)
def test_corruption_is_deterministic_and_has_expected_snr(name):
    clips = [synthesize_speech(seconds) // 8 for seconds in (2, 1, 3)]
    first, second = (
        conditions.apply_condition(name, clips, "abc")[0].astype(float) for _ in range(2)
    )
    clean = clips[0][: len(first)].astype(float)
    snr_db = 10 * np.log10((clean**2).sum() / ((first - clean) ** 2).sum())
    _, expected_snr_db, rt60_seconds = conditions.CORRUPTIONS[name]
    assert np.array_equal(first, second) and len(first) == len(clips[0])
    assert snr_db < 9 if rt60_seconds else snr_db == pytest.approx(expected_snr_db, abs=0.05)


@pytest.mark.slow
def test_whisper_receives_the_language_and_does_not_support_odia():
    transcribe_batch = resolve_baseline(
        "openai/whisper-tiny", trust_remote_code=False
    ).load_transcriber(Compute(threads=1), allow_compilation=False)
    [[english]], [[hindi]] = (
        transcribe_batch([synthesize_speech(3)], code) for code in ("en", "hi")
    )
    assert "seconds" in english.text.lower() and hindi.text
    assert [
        output.text
        for output in transcribe_batch([synthesize_speech(3), synthesize_speech(0)], "or")[0]
    ] == [None, None]


REMOTE_CODE = """
from pathlib import Path
from huggingface_hub import snapshot_download
from transformers import PretrainedConfig, PreTrainedModel

class Config(PretrainedConfig):
    model_type = "stub"

class Model(PreTrainedModel):
    config_class = Config

    @classmethod
    def from_pretrained(cls, repo, *_, **__):
        return cls(Config(ts_folder=snapshot_download(repo)))  # IndicConformer's omits `revision`.

    def forward(self, wav, language, decoder):
        weights = Path(self.config.ts_folder, "weights.txt").read_text()
        return f"{weights} {tuple(wav.shape)} {language} {decoder}"

    def transcribe(self, audios, batch_size):
        return [str(audio.shape) for audio in audios]
"""


@pytest.mark.parametrize(
    ("name", "expected", "unsupported"),
    [("indicconformer", "pinned (1, 16000) hi ctc", "en"), ("sravaani", "(16000,)", "ur")],
)
def test_remote_code_runs_only_when_trusted_and_at_its_pinned_revision(
    tmp_path, monkeypatch, hub, name, expected, unsupported
):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules")
    )
    monkeypatch.setattr(sys, "path", [*sys.path])
    config = {
        "model_type": "stub",
        "auto_map": {"AutoConfig": "modeling.Config", "AutoModel": "modeling.Model"},
    }
    commits = []
    for weights in ("pinned", "newer"):
        (directory := tmp_path / weights).mkdir()
        (directory / "modeling.py").write_text(REMOTE_CODE)
        (directory / "config.json").write_text(json.dumps(config))
        (directory / "weights.txt").write_text(weights)
        commits.append(hub.add_repo(f"they/{name}", directory, repo_type="model"))
    monkeypatch.setitem(PINNED_BASELINES, name, f"they/{name}@{commits[0]}")
    with pytest.raises(InputError, match="Add --trust-remote-code"):
        resolve_baseline(name, trust_remote_code=False)
    untrusted = resolve_baseline(str(tmp_path / "pinned"), trust_remote_code=False)
    with pytest.raises(InputError, match="custom code"):
        untrusted.load_transcriber(Compute(threads=1), allow_compilation=False)
    transcribe_batch = resolve_baseline(name, trust_remote_code=True).load_transcriber(
        Compute(threads=1), allow_compilation=False
    )
    assert [
        transcribe_batch([synthesize_speech(1)], code)[0][0].text for code in ("hi", unsupported)
    ] == [
        expected,
        None,
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "read/eng"], "Did you mean 'read/en'"),
        (["--mode", "giving"], "Did you mean 'given'"),
        (["--corrupt", "noise-10"], "Did you mean 'noise-10db'"),
        (["--baseline", "nowhere.py:f"], "There is no file nowhere.py"),
        (["--first"], "needs --clips"),
        (["--benchmark", "."], "is not empty"),
    ],
)
def test_rejects_invalid_options(test_directory, capsys, options, message):
    with pytest.raises(SystemExit, match="2"):
        main(["evaluate", str(test_directory / "run"), *options])
    assert message in capsys.readouterr().err


def test_only_open_licences_are_redistributable():
    assert all(
        map(
            is_redistributable,
            ["CC0-1.0", "CC-BY-SA-4.0", "CC-BY-4.0 (tagged MIT)", "CC BY 4.0; MIT"],
        )
    )
    restricted_licences = [
        "",
        "CC-BY-NC-4.0",
        "CC BY-ND",
        "academic use only",
        "CC0-1.0; unknown",
        "Mitra's own",
    ]
    assert not any(map(is_redistributable, restricted_licences))
