"""Each model of `evaluate A B` gets the same metrics as when evaluated alone, in either order."""

import contextlib
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import pytest

from tests.support.local_loader import run_tasks_inline, write_recipe
from tests.support.shards import make_row, write_shard, write_stream
from tests.support.untrained_run import create_untrained_run
from triveni.jobs.cli import main
from triveni.jobs.evaluation import command, evaluation
from triveni.jobs.evaluation.tables import build_results_table
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import resolve_parent, save_parent
from triveni.pipeline.prep.directory import Lexicon

TRANSCRIPTS = {"mixed": "नया table और bag", "native": "नया टेबल और बैग"}
"""Each model's hypothesis for every clip, which is correct under its reference rules."""


@pytest.fixture(scope="module")
def test_directory(tmp_path_factory):
    """`mixed` has a loanword lexicon. `native` was trained on the speakers of `mixed`'s set."""
    test_directory = tmp_path_factory.mktemp("order")
    rows = [make_row(n, "hi", text="नया टेबल {table} और बैग") for n in range(100, 110)]
    test_set = {"name": "test", "language": "hi", "markup": "vaani", "loanwords": "apply"}
    test_set |= {"files": write_shard(test_directory / "test.parquet", rows), "licence": "CC0-1.0"}
    for name, variant, numbers, sets in [
        ("mixed", "v1", range(20), [test_set]),
        ("native", "dual", range(90, 110), []),
    ]:
        stream = write_stream(test_directory / name, "talk", numbers, "hi")
        recipe = write_recipe(test_directory / name, [stream], eval=sets)
        lexicon = Lexicon({"hi": {"बैग": "bag"}} if name == "mixed" else {})
        with mock.patch("triveni.pipeline.prep.prepare.mine_lexicon", return_value=lexicon):
            create_untrained_run(
                test_directory / name, recipe, overrides=[f"model.variant={variant}"]
            )
        (test_directory / name / "run").rename(test_directory / f"{name}-run")
    return test_directory


@pytest.fixture
def run_evaluate(test_directory, tmp_path, monkeypatch, capsys):
    """Run the command in this process, with `TRANSCRIPTS` in place of inference."""

    def write_outputs(system, blocks, directory, *_):
        [(name, fingerprint)] = system.variants.items()
        line = {"text": TRANSCRIPTS["native" if "native" in name else "mixed"], "language": "hi"}
        for block in blocks:
            block.get_output_file(directory, fingerprint).write_jsonl([line] * len(block.items))

    monkeypatch.chdir(test_directory)
    monkeypatch.setattr(evaluation, "transcribe_missing_blocks", write_outputs)
    monkeypatch.setattr(command, "open_cluster_session", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(command, "require_gpus_or_cluster", lambda host: None)
    monkeypatch.setattr(
        command, "Waiter", lambda *_, **__: SimpleNamespace(run_tasks=run_tasks_inline)
    )
    monkeypatch.setenv("HOME", str(tmp_path))

    def run_command(arguments):
        options = ["--mode", "automatic", "--json", "--out", str(tmp_path / "out")]
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["evaluate", *arguments.split(), *options])
        output, errors = capsys.readouterr()
        rows = [row for row in map(json.loads, output.splitlines()) if row["kind"] == "set"]
        keys = "cer", "wer", "sn_cer", "sn_wer", "intervals", "trained_on", "leakage_checked"
        return {row["system"]: {key: row.get(key) for key in keys} for row in rows}, errors

    return run_command


@pytest.mark.slow
def test_metrics_are_independent_of_model_order(run_evaluate):
    recipe = "--recipe mixed/recipe.yaml"
    expected = run_evaluate(f"mixed-run {recipe}")[0] | run_evaluate(f"native-run {recipe}")[0]
    assert expected["native-run"]["cer"] == expected["mixed-run"]["sn_cer"] == 0
    assert run_evaluate(f"mixed-run native-run {recipe}")[0] == expected
    assert run_evaluate(f"native-run mixed-run {recipe}")[0] == expected
    assert run_evaluate("mixed-run native-run")[0] == expected


@pytest.mark.parametrize(
    "arguments",
    [
        "mixed-run native-run",
        "mixed-run native-run --recipe mixed/recipe.yaml",
        "native-run/package mixed-run",
    ],
)
def test_every_model_is_checked_for_training_overlap(run_evaluate, arguments):
    rows, errors = run_evaluate(arguments)
    assert rows.pop("mixed-run")["trained_on"] is None
    [(name, row)] = rows.items()
    assert row["trained_on"] == 2
    assert f"test is not held out: {name} was trained on 2 of" in errors


def test_standalone_package_has_no_overlap_check_or_lexicon(run_evaluate, test_directory, tmp_path):
    package = shutil.copytree(test_directory / "mixed-run/package", tmp_path / "copy")
    rows, errors = run_evaluate(f"mixed-run {package}")
    assert "copy is not in a run directory" in errors
    assert [rows[name]["leakage_checked"] for name in ("mixed-run", "copy")] == [None, False]
    assert (rows["mixed-run"]["sn_wer"], rows["copy"]["sn_wer"]) == (0, 25)


def test_run_that_descends_from_a_package_is_unchecked(run_evaluate, test_directory, tmp_path):
    package = shutil.copytree(test_directory / "mixed-run/package", tmp_path / "copy")
    run = RunDirectory.from_location(
        str(shutil.copytree(test_directory / "mixed-run", tmp_path / "tuned"))
    )
    save_parent(run, resolve_parent(str(package), run))
    rows, errors = run_evaluate(str(run.store))
    assert rows["tuned"]["leakage_checked"] is False and "tuned: Leakage is unchecked" in errors
    header, cells = build_results_table([rows["tuned"]], [])
    assert (header[-1], cells[-1]) == ("Leakage", "unchecked")


def test_benchmark_contains_per_model_references(run_evaluate, tmp_path):
    run_evaluate(f"mixed-run native-run --benchmark {tmp_path}/export")
    lines = (tmp_path / "export/outputs/2/references/test.jsonl").read_text().splitlines()
    assert {json.loads(line)["text"] for line in lines} == {TRANSCRIPTS["native"]}
