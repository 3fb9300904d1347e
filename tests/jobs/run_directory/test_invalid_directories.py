"""Every command rejects an invalid run directory with a message that names the file."""

import pytest

from tests.support.released import extract_format_1_run
from triveni.jobs.cli import main
from triveni.jobs.run_directory import job

COMMANDS = ("status", "steer", "report", "verify", "export --out out")


@pytest.fixture
def run_rejected_command(tmp_path, monkeypatch, capsys):
    extract_format_1_run(tmp_path / "run")
    monkeypatch.chdir(tmp_path)

    def run_rejected_command(command, file, content):
        (path := tmp_path / "run" / file).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        with pytest.raises(SystemExit) as exit_info:
            main([*command.split(), "run"])
        assert exit_info.value.code == 2
        return capsys.readouterr().err

    return run_rejected_command


@pytest.mark.parametrize("command", COMMANDS)
def test_truncated_or_foreign_run_json_is_reported(run_rejected_command, command):
    for content in ("", '{"format": 1, "rec', '{"name": "other"}', "[]", '{"format": 1}'):
        assert "run.json is damaged" in run_rejected_command(command, "run.json", content)


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("prep/summary.json", '{"format": 1, "lang'),
        ("steering/requests/0.json", '{"format": 1, "factors": {"hindi": "half"}}'),
    ],
)
def test_corrupt_file_in_run_is_reported(run_rejected_command, file, content):
    assert f"{file} is damaged" in run_rejected_command("steer", file, content)


@pytest.mark.parametrize("command", ["status", "copy elsewhere", "train smoke --run"])
def test_tilde_without_slash_is_rejected(command, capsys):
    with pytest.raises(SystemExit):
        main([*command.split(), "~my-runs/one"])
    assert "start it with ~/" in capsys.readouterr().err


@pytest.mark.parametrize("stage", ["train", "export", "evaluate", "report", "exprot"])
def test_invalid_stage_creates_no_directory_and_starts_no_cluster(tmp_path, monkeypatch, stage):
    monkeypatch.setattr(job, "open_cluster_session", pytest.fail)
    with pytest.raises(SystemExit) as exit_info:
        main(["train", "smoke", "--run", str(tmp_path / "new"), "--stage", stage])
    assert exit_info.value.code == 2
    assert not (tmp_path / "new").exists()


def test_invalid_stage_does_not_rotate_run(run_rejected_command, tmp_path):
    command = "train smoke --force-new-run --stage train --run"
    assert "prep stage is not finished" in run_rejected_command(command, "notes.txt", "")
    assert not (tmp_path / "run/earlier").exists()
