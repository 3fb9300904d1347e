"""The subpackages import only as `triveni.*`, from a wheel and from a checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.manual import extract_code_blocks, extract_commands, write_call_recordings
from tests.support.processes import REPOSITORY_ROOT

SUBPACKAGES = ("jobs", "model", "pipeline")
TINY_OVERRIDES = ["model.tower.name=random:tiny", "train.steps=2", "data.shuffle_seconds=30"]
TINY_OVERRIDES += ["host={precision: float32, compile: false, threads: 1, cache_dir: cache}"]


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """A wheel built from a copy of the checkout, which is then deleted."""
    directory = tmp_path_factory.mktemp("wheel")
    ignore = shutil.ignore_patterns(".*", "build", "runs")
    source = shutil.copytree(REPOSITORY_ROOT, directory / "source", symlinks=True, ignore=ignore)
    command = ["build", "--wheel", "--no-isolation", "--outdir", directory, source]
    subprocess.run([sys.executable, "-m", *command], check=True, cwd=directory)
    shutil.rmtree(source)
    [path] = directory.glob("*.whl")
    return path


def test_wheel_contains_exactly_the_tracked_package_files(wheel_path):
    command = ["git", "ls-files", "-z", "triveni", *SUBPACKAGES]
    tracked = subprocess.check_output(command, cwd=REPOSITORY_ROOT, text=True).split("\0")[:-1]
    expected = {f"triveni/{path.removeprefix('triveni/')}" for path in tracked}
    assert {f"triveni/{name}/__init__.py" for name in SUBPACKAGES} <= expected
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_documented_commands_run_from_a_wheel_despite_clashing_user_modules(wheel_path, tmp_path):
    site_directory, work_directory = tmp_path / "site", tmp_path / "work"
    command = ["pip", "install", "--no-deps", "--no-index", "--target", site_directory, wheel_path]
    subprocess.run([sys.executable, "-m", *command], check=True, cwd=tmp_path)
    work_directory.mkdir()
    for name in SUBPACKAGES:
        (work_directory / f"{name}.py").write_text("raise SystemExit('Imported a user module.')")
    env = os.environ | {"PYTHONPATH": f"{work_directory}{os.pathsep}{site_directory}"}

    def run_command(*command):
        return subprocess.check_output(command, cwd=work_directory, env=env, text=True)

    program = "import triveni.model as model; print(model.__file__)"
    assert run_command(sys.executable, "-c", program).startswith(str(site_directory))
    code_blocks = extract_code_blocks(REPOSITORY_ROOT / "docs/guides/import-data.md")
    script = next(text for _, text in code_blocks if "triveni train" in text)
    import_command, train_command, transcribe_command = (
        [site_directory / "bin" / name, *arguments] for name, *arguments in extract_commands(script)
    )
    write_call_recordings(work_directory / import_command[2])
    assert "Imported 30 of 30 rows" in run_command(*import_command)
    assert "CER" in run_command(*train_command, *TINY_OVERRIDES)
    assert list(work_directory.glob("**/package/model.safetensors"))
    assert run_command(*transcribe_command).startswith(f"{transcribe_command[-1]}\t")


def test_checkout_first_on_pythonpath_provides_each_subpackage_under_one_name(tmp_path):
    """`ray job submit --working-dir .` relies on this to run the submitted code."""
    checkout, ignore = tmp_path / "checkout", shutil.ignore_patterns("__pycache__")
    for name in ("triveni", *SUBPACKAGES):
        shutil.copytree(REPOSITORY_ROOT / name, checkout / name, ignore=ignore)
    env = os.environ | {"PYTHONPATH": f"{checkout}{os.pathsep}{REPOSITORY_ROOT}"}

    def run_python(program):
        command = [sys.executable, "-c", program]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    for name in SUBPACKAGES:
        result = run_python(f"import triveni.{name} as package; print(package.__file__)")
        assert Path(result.stdout.strip()) == checkout / name / "__init__.py", result.stderr
        result = run_python(f"import {name}")
        assert result.stderr.endswith(f"ImportError: Import triveni.{name}, not {name}.\n")
