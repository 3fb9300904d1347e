"""The current code reads the run directories and packages that released commits wrote."""

import json
from operator import itemgetter

import pytest
import soundfile

from tests.support.local_loader import run_tasks_inline, take_batches
from tests.support.released import extract_release
from triveni import Compute, Decoding, Recogniser, __version__
from triveni.jobs.cli.experiments import print_probe_results
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.evaluation.eval_sets import read_item_audio
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.evaluation.systems import TriveniSystem
from triveni.jobs.experiments.ablation import compare_variants
from triveni.jobs.experiments.variants import AblationVariant
from triveni.jobs.report.page import write_report
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.run_directory.status import read_status
from triveni.jobs.stages.prep import prepare_run
from triveni.jobs.training.trainer_worker import TrainerWorker
from triveni.storage.store import Store, compute_sha256

# Each commit is listed with the formats that it was the first to release.
COMMITS = [
    "3e58d24",  # Format 1 of runs, prep, steering, checkpoints and packages.
    "7cfdcda",  # Package 2; format 1 of prep tasks, job.json, evaluations and LM weights.
    "8e1bbff",  # Package 3 and checkpoint 2; format 1 of ablations and probes.
    "399c9ac",  # The last release with prep format 1.
]
CPU = Compute(device="cpu", precision="float32", compile=False)


@pytest.fixture(params=COMMITS)
def release(request, tmp_path):
    return extract_release(request.param, tmp_path)


def read_json(path):
    return json.loads(path.read_text())


def load_released_recipe(release):
    return load_recipe(str(release / "recipe.yaml"), [f"host.cache_dir={release}/cache"])


def read_batch_digests(run_path):
    lines = (run_path / "steps.jsonl").read_text().splitlines()
    return [json.loads(line)["batch"] for line in lines]


def read_source_settings(run_path):
    sources_by_list = read_json(run_path / "prep/inventory.json")["sources"]
    return [opened["settings"] for each in sources_by_list.values() for opened in each.values()]


def test_a_run_resumes_with_every_weight_and_moment(release):
    directory = RunDirectory.from_location(str(release / "run"))
    [run] = open_runs(load_released_recipe(release), directory, None)
    worker = TrainerWorker(
        0, 1, run.recipe, directory.prep, run.recipe.host, 12, run.resume_checkpoint, None
    )
    assert worker.serialize_state(6) == (
        run.resume_checkpoint.package,
        run.resume_checkpoint.optimizer_state,
    )


def test_a_resumed_run_gives_the_recorded_batches(release):
    """The batches from step 9 depend on the stored steering change."""
    directory = RunDirectory.from_location(str(release / "run"))
    state = directory.checkpoints.load_latest_checkpoint().state
    loader = prepare_run(load_released_recipe(release), directory, state, run_tasks_inline)
    digests = [batch.digest for batch in take_batches(loader, 6, state.position)]
    assert digests == read_batch_digests(release / "finished")[6:]
    assert read_source_settings(release / "run") == read_source_settings(release / "finished")


@pytest.mark.parametrize("release", COMMITS[1:], indirect=True)
def test_a_run_that_was_interrupted_in_prep_gives_the_batches_of_a_new_run(release):
    recipe, digests = load_released_recipe(release), []
    for name in ("preparing", "new"):
        loader = prepare_run(
            recipe, RunDirectory.from_location(str(release / name)), None, run_tasks_inline
        )
        digests.append([batch.digest for batch in take_batches(loader, 2)])
    assert digests[0] == digests[1]


@pytest.mark.slow
def test_a_run_has_a_status_a_report_and_clips_to_evaluate(release):
    directories = [RunDirectory.from_location(str(release / name)) for name in ("run", "finished")]
    interrupted, finished = map(read_status, directories)
    assert (interrupted.state, interrupted.stage) == ("interrupted", "train")
    assert (interrupted.step, interrupted.steps) == (6, 12)
    assert (finished.step, finished.steps) == (12, 12)
    summary = write_report(directories, Store(str(release / "report")))[1].read_bytes()
    assert b"| run | 6 of 12 |" in summary
    assert b"| finished | 12 of 12 |" in summary
    [evaluation_set] = load_run_eval_sets(directories[0], directories[0].read_recipe().eval)
    assert evaluation_set.items and all(map(len, read_item_audio(evaluation_set.items)))


def test_a_package_gives_the_recorded_output(release):
    samples, _ = soundfile.read(release / "clip.flac", dtype="int16")
    for name, expected in read_json(release / "expected.json").items():
        recogniser = Recogniser.load(release / name, compute=CPU)
        log_probs_TV = recogniser.log_probs(samples).log_probs_TV
        for axis, key in enumerate(["mean_log_probs_by_symbol", "mean_log_probs_by_frame"]):
            assert log_probs_TV.mean(axis).tolist() == pytest.approx(expected[key], abs=1e-4), name
        transcript = recogniser.transcribe(samples)
        assert (transcript.text, transcript.language) == (expected["text"], expected["language"])


@pytest.mark.parametrize("release", COMMITS[1:], indirect=True)
def test_a_package_decodes_with_its_language_model(release):
    decoding = Decoding(decode="lm")
    recogniser = Recogniser.load(release / "finished/package", compute=CPU, decoding=decoding)
    assert recogniser.transcribe(release / "clip.flac").duration > 0


@pytest.mark.parametrize("release", COMMITS[2:], indirect=True)
def test_an_ablation_gives_the_recorded_comparison(release):
    directories = [
        RunDirectory.from_location(str(release / "ablation" / name)) for name in ("v1", "reader")
    ]
    actual = compare_variants([AblationVariant(each.read_recipe(), each) for each in directories])
    expected = read_json(release / "ablation/ablation.json")
    assert actual["variants"] == expected["variants"]
    get_scores = itemgetter("system", "set", "cer", "wer")
    assert list(map(get_scores, actual["rows"])) == list(map(get_scores, expected["rows"]))


@pytest.mark.parametrize("release", COMMITS[2:], indirect=True)
def test_probe_results_are_printed(release, capsys):
    print_probe_results(read_json(release / "probe.json"))
    assert "tower in hi: trained on 36 clips" in capsys.readouterr().out


@pytest.mark.parametrize("release", ["399c9ac"], indirect=True)
def test_evaluation_output_directories_differ_only_by_version(release):
    run_path = release / "ablation/reader"
    identities = TriveniSystem.from_model(str(run_path), "reader", compute=CPU).variants.values()
    names = {
        compute_sha256(each.replace(__version__, "0.3.0").encode())[:16] for each in identities
    }
    assert names == {path.name for path in (run_path / "evaluation/outputs").iterdir()}
