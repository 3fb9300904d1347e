"""A recipe on the mock Hub, and the expected result of any run of it, computed without Ray."""

import itertools
import json
from dataclasses import replace
from typing import NamedTuple

from tests.support.local_loader import iterate_batches, run_tasks_inline, write_recipe
from tests.support.shards import make_row, write_shard, write_stream
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import Parent
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.stages.prep import prepare_runs
from triveni.jobs.training.trainer_worker import TrainerWorker
from triveni.storage.store import Store, compute_sha256


class TrainingResult(NamedTuple):
    """Each step's batch digest and loss, and the SHA-256 of the final model and optimizer files."""

    batch_digests: list
    losses: list
    tensor_digests: list


def write_hub_recipe(directory, hub, train, **host):
    """Write a recipe of two gated streams, one with a corrupt row, and a 3-row local stream."""
    streams = [
        write_stream(directory, "english", range(60)),
        write_stream(directory, "hindi", range(100, 140), "hi"),
        write_stream(directory, "tamil", range(200, 203), "ta"),
    ]
    corrupt_row = make_row(70, audio={"bytes": b"junk"}, speaker_id=None, text="see a home")
    write_shard(directory / "english/bad.parquet", [corrupt_row])
    for stream in streams[:2]:
        hub.add_repo(f"org/{stream['name']}", stream["files"], gated=True)
        stream["files"] = f"hf://datasets/org/{stream['name']}"
    host = {"precision": "float32", "stream_actors": 1, "dev_steps": 20} | host
    train = {"dropout": 0.1, "layer_drop": 0.1, "average_fraction": 0.2} | train
    return write_recipe(directory, streams, train=train, dev={"fraction": 0.1}, host=host)


def compute_expected_result(recipe_file, directory, init_from=None):
    """Prepare and train the recipe in this process, uninterrupted, and return the result."""
    recipe = load_recipe(recipe_file, [f"host.cache_dir={directory}/cache"])
    parent = init_from and Parent.from_run(RunDirectory.from_location(str(init_from)))
    [loader] = prepare_runs(
        open_runs(recipe, RunDirectory.from_location(str(directory)), parent), run_tasks_inline
    )
    compute = replace(recipe.host, device="cpu")
    parent_package = parent and parent.load_package()
    worker = TrainerWorker(
        0, 1, recipe, loader.prep_directory, compute, loader.step_count, None, parent_package
    )
    batches = [batch for batch, _ in itertools.islice(iterate_batches(loader), loader.step_count)]
    losses = [worker.trainer.run_step(n, b.packs).loss for n, b in enumerate(batches, start=1)]
    package, optimizer_state = worker.serialize_state(loader.step_count)
    tensor_digests = [compute_sha256(package.weights), compute_sha256(optimizer_state)]
    return TrainingResult([batch.digest for batch in batches], losses, tensor_digests)


def read_training_result(run_directory):
    """Read the result of a finished run, and assert that it logged every step exactly once."""
    run_directory = Store(str(run_directory))
    steps = [json.loads(line) for line in (run_directory / "steps.jsonl").read_bytes().splitlines()]
    assert [line["step"] for line in steps] == list(range(1, len(steps) + 1))
    checkpoint = run_directory / f"checkpoints/step-{len(steps):07d}"
    tensor_digests = [
        compute_sha256((checkpoint / f"{name}.safetensors").read_bytes())
        for name in ("model", "optimiser")
    ]
    return TrainingResult(
        [line["batch"] for line in steps], [line["loss"] for line in steps], tensor_digests
    )
