"""The export stage: save the checkpoint with the lowest dev CER as the run's package."""

import logging

from triveni.jobs.run_directory.layout import RunDirectory

logger = logging.getLogger(__name__)


def export_best_checkpoint(run_directory: RunDirectory) -> None:
    """Write `package/` unless it exists, and delete the scores of any earlier package."""
    if run_directory.is_exported or not (package := run_directory.checkpoints.load_best_package()):
        return
    (run_directory.store / "eval").remove_path()
    package.save_to_directory(run_directory.package)
    logger.info(f"Exported step {package.step} to {run_directory.package}")
