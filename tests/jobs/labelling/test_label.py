"""Models, long recordings, resuming, the audit's report, and the commands of the guide."""

import itertools
import re
import shutil

import numpy as np
import pytest

from tests.support.beep_model import BEEP_FRAMES, CPU_FLOAT32, synthesize_beeps
from tests.support.local_loader import run_tasks_inline, take_batches
from tests.support.manual import extract_code_blocks, extract_commands
from tests.support.models import synthesize_speech
from tests.support.processes import REPOSITORY_ROOT
from tests.support.shards import make_row, write_shard, write_stream
from triveni import Recogniser
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.labelling.teachers import BaselineTeacher, TriveniTeacher, resolve_teacher
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.model.decoding.settings import Decoding
from triveni.pipeline import audio
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE


@pytest.mark.slow
@pytest.mark.parametrize("container", ["flac", "parquet"])
def test_long_recording_is_cut_between_words(labeller, beep_model, tmp_path, container):
    starts = np.cumsum(np.random.default_rng(0).integers(BEEP_FRAMES + 6, 40, 70))
    samples, source = synthesize_beeps(starts, starts[-1] + 20), tmp_path / f"talk.{container}"
    if container == "parquet":
        write_shard(source, [{"id": source.name, "audio": audio.encode_flac(samples)}])
    else:
        source.write_bytes(audio.encode_flac(samples))
    labeller.run_label(source, "--max-seconds", 8, model=beep_model, language=None)
    rows = labeller.read_rows()
    clips = [audio.decode_audio(row["audio"]["bytes"]) for row in rows]
    assert np.array_equal(np.concatenate(clips), samples)
    assert all(2 <= row["duration"] <= 8 and row["language"] == "en" for row in rows)
    assert not any(clip[:FRAME_SAMPLES].any() for clip in clips)
    offsets = itertools.accumulate(map(len, clips[:-1]), initial=0)
    assert [row["id"] for row in rows] == [f"{source.name}@{n / SAMPLE_RATE:.2f}" for n in offsets]
    assert {row["source_id"] for row in rows} == {source.name}
    transcripts = Recogniser.load(beep_model, compute=CPU_FLOAT32).transcribe(clips)
    assert [row["text"] for row in rows] == [transcript.text for transcript in transcripts]
    words = transcripts[0].words
    expected_confidence = np.exp(np.log([word.confidence for word in words]).mean())
    assert rows[0]["confidence"] == pytest.approx(expected_confidence, abs=1e-4)


def test_long_clip_with_a_transcript_is_audited_whole(labeller, tmp_path):
    source = write_shard(tmp_path / "a.parquet", [make_row(1, seconds=5)])
    labeller.run_label(source, "--max-seconds", 2)
    assert [(row["duration"], row["cer"]) for row in labeller.read_rows()] == [(5, 0)]


@pytest.mark.slow
def test_whisper_is_less_confident_on_noise_and_rejects_odia(labeller, tmp_path):
    speech = synthesize_speech(3)
    noise = np.random.default_rng(0).integers(-9000, 9000, len(speech))
    rows = [{"audio": audio.encode_flac(s)} for s in (speech, (speech // 4 + noise).astype("i2"))]
    source, model = write_shard(tmp_path / "a.parquet", rows), "openai/whisper-tiny"
    errors = labeller.run_label(source, model=model, language=None, expected_exit_code=2)
    assert "needs --language" in errors
    errors = labeller.run_label(source, model=model, language="or", expected_exit_code=2)
    assert "does not support the language 'or'" in errors
    labeller.run_label(source, model=model)
    clean, noisy = labeller.read_rows()
    assert "seconds" in clean["text"].lower()
    assert 0 < noisy["confidence"] < clean["confidence"] < 1


def test_hub_id_is_a_package_or_a_baseline_by_its_config(hub, beep_model, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    hub.add_repo("org/ours", beep_model, repo_type="model")
    hub.add_repo("org/theirs", tmp_path, repo_type="model")
    for model, expected in [("org/ours", TriveniTeacher), ("org/theirs", BaselineTeacher)]:
        assert type(resolve_teacher(model, Decoding(), None, trust_remote_code=False)) is expected


def test_resume_labels_only_missing_shards_of_a_moved_source(labeller, tmp_path):
    source = write_stream(tmp_path, "talk", range(28))["files"]
    expected = labeller.run_label(source, "--shard-rows", 7), labeller.read_rows()
    shards = labeller.output_directory / "shards"
    (shards / "000001.parquet").rename(shards / ".0123abc.partial")
    result = labeller.run_label(shutil.move(source, tmp_path / "moved"), "--shard-rows", 7)
    assert (result, labeller.read_rows()) == expected
    assert labeller.labelled_shards == [0, 1, 2, 3, 1] and len([*shards.iterdir()]) == 4


def test_resume_with_other_settings_or_data_is_rejected(labeller, beep_model, tmp_path):
    source = write_stream(tmp_path, "talk", range(14))["files"]
    labeller.run_label(source)
    expected = labeller.read_rows()
    for options, message in [
        (["--model", beep_model], "another model"),
        (["--max-seconds", 10], "another --max-seconds"),
        (["--shard-rows", 7], "other source"),
        (["--ignore-column", "text"], "other source"),
        (["--out", tmp_path / "cache"], "is not empty"),
    ]:
        assert message in labeller.run_label(source, *options, expected_exit_code=2)
    write_shard(tmp_path / "talk/added.parquet", [make_row(20)])
    assert "other source" in labeller.run_label(source, expected_exit_code=2)
    assert labeller.read_rows() == expected


def test_report_lists_the_wrong_transcripts_first_with_their_audio(labeller, tmp_path):
    rows = [make_row(n, seconds=0.6, id=f"<b>{n}") for n in range(12)]
    rows[4]["text"], rows[9]["text"] = "a cap", "<script> it is wrong"
    labeller.run_label(write_shard(tmp_path / "a.parquet", rows), "--shard-rows", 4)
    page = (labeller.output_directory / "report.html").read_text()
    assert re.findall(r"&lt;b&gt;(\d+), CER (\d+)%", page)[:2] == [("9", "89"), ("4", "20")]
    assert page.count("data:audio/mpeg;base64") == 12 and "<del>cap</del>" in page
    assert "<script>" not in page and "<td>10</td><td>0.00</td><td>83.3%</td>" in page


@pytest.mark.slow
def test_guide_commands_and_recipes_run(labeller, tmp_path, monkeypatch):
    """Each example's model is replaced by the oracle, and each remote source by `calls`."""
    monkeypatch.chdir(tmp_path)
    for number in range(1, 21):
        (path := tmp_path / f"calls/s{number % 4}/{number}.flac").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_bytes(make_row(number)["audio"]["bytes"])
    write_stream(tmp_path / "data/hi", "train", range(100, 130), "hi")
    write_stream(tmp_path / "data/hi", "test", range(200, 205), "hi")
    command_count = recipe_count = 0
    for language, text in extract_code_blocks(REPOSITORY_ROOT / "docs/guides/pseudo-labelling.md"):
        for _, name, source, *options in extract_commands(text) if language == "sh" else ():
            if name == "label":
                options = [re.sub("^s3://bucket/", "", option) for option in options]
                options[options.index("--model") + 1] = labeller.oracle
                output, _ = labeller.run_command(
                    name, "calls" if "://" in source else source, *options
                )
                assert output.startswith("Wrote ")
                command_count += 1
        if language == "yaml":
            (tmp_path / "recipe.yaml").write_text(text)
            overrides = ["data.shuffle_seconds=5", "data.pack_frames=100", "data.max_seconds=4"]
            recipe = load_recipe("recipe.yaml", [*overrides, f"host.cache_dir={tmp_path}/cache"])
            run = RunDirectory.from_location(f"run-{(recipe_count := recipe_count + 1)}")
            assert take_batches(prepare_run(recipe, run, None, run_tasks_inline), 1)
    assert command_count >= 3 and recipe_count == 2
