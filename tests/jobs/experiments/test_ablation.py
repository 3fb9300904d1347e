"""Variants train on the same batches, and the ablation results match the logs of their runs."""

import json
import shutil
from dataclasses import replace

import pytest
import safetensors.torch

from tests.support.processes import read_jsonl, run_triveni
from tests.support.untrained_run import create_untrained_run
from triveni.jobs.cli import main
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.run_directory.layout import REPORT_FILE, RunDirectory
from triveni.model.package.package import Package
from triveni.model.scoring.bootstrap import compare_with_bootstrap
from triveni.model.scoring.score import Score
from triveni.storage.store import to_jsonl_line

STEPS = 12


@pytest.fixture(scope="module")
def prepared_run(tmp_path_factory):
    run_directory = create_untrained_run(tmp_path_factory.mktemp("prepared"))
    replace(Package.from_directory(run_directory.package), step=6).save_to_directory(
        run_directory.package
    )
    return run_directory


@pytest.fixture
def create_finished_run(prepared_run, tmp_path):
    """Return a function that writes a finished run of a variant, with known hypotheses."""

    def create_finished_run(name, make_hypothesis=lambda text: text, digest="a", frames=500):
        shutil.copytree(prepared_run.store.url, tmp_path / name)
        run_directory = RunDirectory.from_location(str(tmp_path / name))
        run_directory.save_recipe(recipe := load_recipe("smoke", [f"model.variant={name}"]))
        steps = [
            {"step": n, "batch": f"{digest}{n}", "frames": frames, "first": n == 1}
            | {"seconds": 900 if n in (1, 7) else 10}
            for n in range(1, STEPS + 1)
        ]
        [eval_set] = load_run_eval_sets(run_directory, recipe.eval)
        references = [(item.id, item.reference.text) for item in eval_set.items]
        logs = {
            "steps.jsonl": steps,
            "dev.jsonl": [{"step": 6, "cer": 40.0}, {"step": 12, "cer": 50.0}],
            "eval/hindi.clips.jsonl": [
                {"id": clip_id, "reference": text, "text": make_hypothesis(text), "language": "hi"}
                for clip_id, text in references
            ],
            "eval/hindi.json": [],
            REPORT_FILE: [],
        }
        for file, lines in logs.items():
            (run_directory.store / file).write_bytes(b"".join(map(to_jsonl_line, lines)))
        return run_directory

    return create_finished_run


@pytest.fixture
def run_ablate(tmp_path, capsys):
    def run_ablate(*arguments, expected_exit_code=0):
        with pytest.raises(SystemExit) as exit_info:
            main(["ablate", "smoke", "--run", str(tmp_path), *arguments])
        output, errors = capsys.readouterr()
        assert exit_info.value.code == expected_exit_code, errors
        return errors if expected_exit_code else output

    return run_ablate


def test_variants_share_prep_and_rerun_modifies_no_run(tmp_path, run_ablate):
    host = "host.precision=float32", "host.threads=1", f"host.cache_dir={tmp_path / 'cache'}"
    settings = "--variant", "v1,v4+lid", "train.steps=2", *host
    output, errors = run_triveni("ablate", "smoke", "--run", tmp_path, *settings, "--json")
    first, second = (read_jsonl(tmp_path / name / "steps.jsonl") for name in ("v1", "v4+lid"))
    assert [line["batch"] for line in first] == [line["batch"] for line in second]
    assert errors.count("Training tokenizers") == 1
    for row in json.loads(output)["rows"]:
        assert (
            row["cer"]
            == json.loads((tmp_path / row["system"] / "eval/hindi.json").read_text())["cer"]
        )

    modification_times = {file: file.stat().st_mtime_ns for file in tmp_path.glob("v*/**/*")}
    assert run_ablate(*settings, "--json") == output
    assert modification_times == {
        file: file.stat().st_mtime_ns for file in tmp_path.glob("v*/**/*")
    }


@pytest.mark.slow
def test_results_match_run_logs_and_are_relative_to_baseline(
    create_finished_run, run_ablate, tmp_path
):
    run_directory = create_finished_run("v2")
    create_finished_run("v1", make_hypothesis=lambda text: "")
    output = run_ablate("--variant", "v2", "--variant", "v1", "--baseline", "v1")
    record = json.loads((tmp_path / "ablation.json").read_text())
    empty_variant, perfect_variant = record["variants"]
    weights = safetensors.torch.load((run_directory.package / "model.safetensors").read_bytes())
    assert perfect_variant["parameters"] == sum(tensor.numel() for tensor in weights.values())
    assert (perfect_variant["training_seconds"], perfect_variant["dev_cer"]) == (10 * STEPS, 40)
    assert (empty_variant["mean"]["cer"], perfect_variant["mean"]["cer"]) == (100, 0)
    assert record["rows"][1]["difference_intervals"]["cer"] == [-100, -100]
    for text in (output, (tmp_path / "ablation.md").read_text()):
        assert text.count("-100.0 (-100.0 to -100.0)") >= 4


def test_relative_difference_is_a_percentage_of_baseline_error():
    def build_scores(edits):
        return [Score(clips=1, character_edits=edits * n, characters=100) for n in range(1, 9)]

    _, better = compare_with_bootstrap([build_scores(4), build_scores(3)], range(8))
    assert better["relative_differences"]["cer"] == pytest.approx(-25)
    assert better["relative_intervals"]["cer"] == pytest.approx([-25, -25])
    assert (
        compare_with_bootstrap([build_scores(0), build_scores(1)], range(8))[1][
            "relative_differences"
        ]
        == {}
    )


@pytest.mark.slow
def test_rejects_different_batches_unless_labels_differ(create_finished_run, run_ablate):
    create_finished_run("v1")
    create_finished_run("v2", digest="b")
    create_finished_run("dual", digest="c")
    create_finished_run("dual+lid", digest="d", frames=499)
    assert "same batches" in run_ablate("--variant", "v1,v2", expected_exit_code=2)
    assert "same batches" in run_ablate("--variant", "v1,dual,dual+lid", expected_exit_code=2)
    for name, expected_match in {"dual": "same frames", "dual+lid": "other frames"}.items():
        record = json.loads(run_ablate("--variant", f"v1,{name}", "--json"))
        assert [variant["batches"] for variant in record["variants"]] == ["same", expected_match]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--variant v2,raeder", "Did you mean 'reader'"),
        ("--variant v2,v2", "two variants or more"),
        ("--variant v2,v3 --baseline v4", "is not a variant"),
        ("--variant v2,v3 model.variant=v4", "leave model.variant out"),
        ("--variant v2,v1 train.lr=0.5", "train.lr was 0.003"),
    ],
)
def test_all_variants_are_validated_before_training(
    create_finished_run, run_ablate, tmp_path, arguments, message
):
    create_finished_run("v1")
    assert message in run_ablate(*arguments.split(), expected_exit_code=2)
    assert [path.name for path in tmp_path.iterdir()] == ["v1"]
