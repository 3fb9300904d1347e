"""Write tests/data/released/COMMIT.tar.xz with the code of that commit.

Usage: python -m tests.support.write_released_run COMMIT

Run it once for a release that changes a stored format, and never replace an existing archive.
An archive has these members, each only if the commit has the feature:

    recipe.yaml    The recipe of all the runs.
    run/           Interrupted after the checkpoint of step 6, with one steering change applied.
    finished/      The same run after step 12, with its package, language model and evaluations,
                   and without checkpoints.
    preparing/     Interrupted in the prep stage, with the result of every prep task.
    ablation/      An ablation of two variants, without checkpoints.
    probe.json     The results of a probe.
    clip.flac      An evaluation clip.
    expected.json  For each package, the commit's transcript and log-probabilities of clip.flac.
"""

import getpass
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from socket import gethostname

REPOSITORY = Path(__file__).parents[2]
RECIPE = """\
extends: smoke
eval:
  - {name: hindi, language: hi, files: synthetic://tones/hi/test, hours: 0.0003}
dev: {fraction: 0.001, min_hours: 0.0003, max_hours: 0.0003}
model: {adapter_rank: 2, lid_width: 4}
host: {device: cpu, precision: float32, threads: 1, checkpoint_steps: 6}
"""
ABLATION_ARGUMENTS = (
    "train.steps=2 model.reader.width=8 model.reader.blocks=1 model.reader.heads=1 "
    "--variant v1,reader --run ablation"
)
# A resume generates the synthetic shards again. The other files name the machine or are large.
EXCLUDED_PATTERNS = (
    "**/synthetic",
    "**/nodes",
    "**/tensorboard",
    "**/report.*",
    "**/logs/*.log",
    "**/logs/*.jsonl",
    "finished/checkpoints",
    "ablation/*/checkpoints",
)
TEXT_SUFFIXES = {".json", ".jsonl", ".md", ".txt", ".yaml"}

# These scripts run on the released code. Their imports are those of the releases up to 0.3.0.
CLI_SCRIPT = "from triveni.jobs.cli import main; main()"
INTERRUPTED_PREP_SCRIPT = """
from unittest import mock
from triveni.jobs.run.folder import RunFolder
from triveni.jobs.run.prep import prepare
from triveni.jobs.run.recipe_files import load_recipe
from triveni.store import Store

directory = RunFolder.at("preparing")
with mock.patch.object(Store, "remove"):
    prepare(load_recipe("recipe.yaml"), directory, None, lambda _, tasks: [t() for t in tasks])
(directory.prep.store / "summary.json").remove()
"""
EXPECTED_OUTPUTS_SCRIPT = """
import json, pathlib
import pyarrow.parquet, soundfile
from triveni.model.recogniser import Recogniser
from triveni.model.settings import Compute

clips = pyarrow.parquet.read_table("run/prep/clips/eval-hindi-0.parquet")
pathlib.Path("clip.flac").write_bytes(clips["flac"][0].as_py())
samples, _ = soundfile.read("clip.flac", dtype="int16")
compute, expected = Compute(device="cpu", precision="float32", compile=False), {}
for package in sorted(map(str, pathlib.Path().glob("**/package"))):
    recogniser = Recogniser.load(package, compute=compute)
    if hasattr(recogniser, "log_probs"):
        log_probs_TV = recogniser.log_probs(samples).log_probs_TV
    else:
        logits = []
        recogniser.network.heads.output.register_forward_hook(lambda *call: logits.append(call[2]))
        recogniser.transcribe([samples])
        log_probs_TV = logits[0].log_softmax(-1)
    [transcript] = recogniser.transcribe([samples])
    expected[package] = {
        "text": transcript.text,
        "language": transcript.language,
        "mean_log_probs_by_frame": log_probs_TV.mean(1).tolist(),
        "mean_log_probs_by_symbol": log_probs_TV.mean(0).tolist(),
    }
pathlib.Path("expected.json").write_text(json.dumps(expected))
"""


def write_runs(source_directory: Path, output_directory: Path) -> None:
    def run_script(script: str, arguments: str = "", exit_status: int = 0) -> None:
        environment = os.environ | {"PYTHONPATH": str(source_directory)}
        environment.pop("RAY_ADDRESS", None)
        command = [sys.executable, "-c", script, *arguments.split()]
        process = subprocess.run(command, cwd=output_directory, env=environment)
        if process.returncode != exit_status:
            raise subprocess.CalledProcessError(process.returncode, command)

    (output_directory / "recipe.yaml").write_text(RECIPE)
    run_script(CLI_SCRIPT, "train recipe.yaml --run finished --stop-after 6", os.EX_TEMPFAIL)
    shutil.copytree(output_directory / "finished", output_directory / "run")
    run_script(CLI_SCRIPT, "steer finished english=0.25")
    run_script(CLI_SCRIPT, "train recipe.yaml --run finished")
    shutil.copytree(output_directory / "finished/steering", output_directory / "run/steering")
    if (source_directory / "jobs/lm").exists():
        run_script(CLI_SCRIPT, "lm finished --device cpu --precision float32")
        run_script(INTERRUPTED_PREP_SCRIPT)
    if (source_directory / "jobs/experiments").exists():
        run_script(CLI_SCRIPT, f"ablate recipe.yaml {ABLATION_ARGUMENTS}")
        run_script(CLI_SCRIPT, "probe recipe.yaml --run probe --layers 1,2 --epochs 1")
        (output_directory / "probe/probe.json").rename(output_directory / "probe.json")
        shutil.rmtree(output_directory / "probe")
    run_script(EXPECTED_OUTPUTS_SCRIPT)


def write_archive(directory: Path, archive_path: Path) -> None:
    """Archive the files of `directory` without its path, their owners or their times."""
    excluded = {path for pattern in EXCLUDED_PATTERNS for path in directory.glob(pattern)}
    paths = [p for p in directory.rglob("*") if p.is_file() and not excluded & {p, *p.parents}]
    private_names = [directory.parent, Path.home(), REPOSITORY, gethostname(), getpass.getuser()]
    private_pattern = re.compile("|".join(rf"{re.escape(str(name))}\b" for name in private_names))
    with tarfile.open(archive_path, "x:xz", preset=9) as archive:
        for path in sorted(paths):
            data = path.read_bytes().replace(bytes(directory), b"/released")
            if path.suffix in TEXT_SUFFIXES and (match := private_pattern.search(data.decode())):
                raise ValueError(f"{path} contains the private name {match[0]!r}")
            member = tarfile.TarInfo(path.relative_to(directory).as_posix())
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        source_directory, output_directory = Path(temporary, "source"), Path(temporary, "output")
        source_archive = Path(temporary, "source.tar")
        subprocess.run(["git", "archive", "-o", source_archive, commit], cwd=REPOSITORY, check=True)
        shutil.unpack_archive(source_archive, source_directory, filter="data")
        output_directory.mkdir()
        write_runs(source_directory, output_directory)
        write_archive(output_directory, REPOSITORY / f"tests/data/released/{commit}.tar.xz")


if __name__ == "__main__":
    main(*sys.argv[1:])
