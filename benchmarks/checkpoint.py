"""How long a checkpoint of the full 11.8M parameters pauses training, versus a blocking save.

`percent_of_training` assumes `full_warm`'s 500-step checkpoint interval and `--gpu-speed`.
"""

import statistics
import tempfile
import time
from types import SimpleNamespace
from typing import Any

import ray

from benchmarks.harness import BenchmarkResult, make_parser, print_result, run_in_subprocess
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.checkpoints import Checkpoint, CheckpointStore, TrainingState
from triveni.jobs.runtime.cluster import connect_to_ray
from triveni.jobs.training.trainer_worker import TrainerWorker
from triveni.model.benchmark.step import SCRIPT_VOCABULARY_SIZES, TRAIN_SETTINGS
from triveni.model.heads.heads import Heads
from triveni.model.package.package import Package
from triveni.model.settings import ModelSettings
from triveni.model.tower.weights import TowerConfig, TowerWeights
from triveni.model.training.optimizer import Optimizer
from triveni.storage.store import Store


class HeadsOnlyTrainerWorker(TrainerWorker):
    """A trainer that loads no tower, since checkpoints do not contain it."""

    trainer: Any

    def __init__(self) -> None:
        heads = Heads(ModelSettings(), TowerWeights(TowerConfig(), {}), SCRIPT_VOCABULARY_SIZES, 12)
        optimizer = Optimizer(heads, TRAIN_SETTINGS)
        optimizer.step(0)
        self.trainer = SimpleNamespace(network=SimpleNamespace(heads=heads), optimizer=optimizer)
        self._package = Package(
            settings=ModelSettings(),
            tower_fingerprint="",
            languages=(),
            tokenizers={},
            weights=b"",
            step=0,
        )


def measure_checkpoint_pause(gpu_frames_per_second: float) -> BenchmarkResult:
    """Return the median pause and blocking save time of five checkpoints, after one warm-up."""
    pause_durations, save_durations = [], []
    with connect_to_ray(), tempfile.TemporaryDirectory() as directory:
        actor_class: Any = ray.remote(HeadsOnlyTrainerWorker)
        actor = actor_class.remote()
        for step in range(6):
            start = time.perf_counter()
            state = TrainingState(recipe={}, digests={}, backend={}, step=step)
            checkpoint = Checkpoint(state, *ray.get(actor.serialize_state.remote(step)))
            pause_durations.append(time.perf_counter() - start)
            CheckpointStore(Store(directory)).save_checkpoint(checkpoint, keep_count=1)
            save_durations.append(time.perf_counter() - start)
    recipe = load_recipe("full_warm")
    frame_count = (
        recipe.host.checkpoint_steps * recipe.train.packs_per_step * recipe.data.pack_frames
    )
    interval_s = min(frame_count / gpu_frames_per_second, 60 * recipe.host.checkpoint_minutes)
    return {
        "paused_seconds": statistics.median(pause_durations[1:]),
        "blocking_save_seconds": statistics.median(save_durations[1:]),
        "percent_of_training": 100 * statistics.median(pause_durations[1:]) / interval_s,
    }


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--gpu-speed", type=float, default=250_000, help="frames per second")
    arguments = parser.parse_args()
    print_result(arguments, run_in_subprocess(measure_checkpoint_pause, arguments.gpu_speed))


if __name__ == "__main__":
    from benchmarks import checkpoint  # Ray's workers cannot import the classes of `__main__`.

    checkpoint.main()
