"""The run directories that released commits wrote. See write_released_run.py for their contents."""

import shutil
import tempfile
from pathlib import Path

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "data/released"
FORMAT_1_COMMIT = "3e58d24"


def extract_release(commit: str, directory: Path) -> Path:
    """Extract the files that `commit` wrote into `directory`, and return `directory`."""
    shutil.unpack_archive(ARCHIVE_DIRECTORY / f"{commit}.tar.xz", directory, filter="data")
    return directory


def extract_format_1_run(run_path: Path) -> Path:
    """Extract release 0.1.0's run, interrupted after step 6 of 12, and return `run_path`.

    Its recipe is written to recipe.yaml in the same parent directory.
    """
    with tempfile.TemporaryDirectory() as temporary:
        release = extract_release(FORMAT_1_COMMIT, Path(temporary))
        shutil.copytree(release / "run", run_path)
        shutil.copy(release / "recipe.yaml", run_path.parent)
    return run_path
