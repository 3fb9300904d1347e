"""Open the data loader of a prepared run."""

from triveni.jobs.config.recipe import Recipe
from triveni.jobs.config.replay import apply_replay_share
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.pipeline.loader.loader import Loader
from triveni.pipeline.prep.directory import Pins, Summary


def open_loader(recipe: Recipe, run_directory: RunDirectory) -> Loader:
    """Build the loader from the pinned shards and statistics that prep has stored."""
    stream_statistics = run_directory.prep.load_record(Summary).streams
    return Loader(
        corpus=apply_replay_share(recipe, stream_statistics),
        step_count=recipe.count_steps(stream_statistics),
        packs_per_step=recipe.train.packs_per_step,
        prep_directory=run_directory.prep,
        pinned_shards=run_directory.prep.load_record(Pins),
        cache=recipe.host.open_cache(),
        block_rows=recipe.host.block_rows,
        steering=run_directory.steering,
    )
