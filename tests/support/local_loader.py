"""Run prep and the loader in the test process, without Ray."""

import itertools
from types import SimpleNamespace

import yaml

from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.pipeline.batch import assemble_pack
from triveni.pipeline.loader.planner import LoaderPosition

TINY_RECIPE = {
    "extends": "smoke",
    "eval": [],
    "data": {"pack_frames": 100, "max_seconds": 4, "shuffle_seconds": 20},
    "dev": {"fraction": 0, "min_hours": 0},
}


def write_recipe(directory, streams, **settings):
    """Write `TINY_RECIPE` with `streams` and the merged `settings`, and return its path."""
    tree = TINY_RECIPE | {
        "streams": streams,
        "host": {"cache_dir": str(directory / "cache"), "threads": 1},
    }
    for key, value in settings.items():
        tree[key] = tree.get(key, {}) | value if isinstance(value, dict) else value
    (directory / "recipe.yaml").write_text(yaml.safe_dump(tree))
    return str(directory / "recipe.yaml")


def run_tasks_inline(title, tasks):
    """Run tasks serially in this process, as a `RunTasksFn`."""
    return [task() for task in tasks]


def prepare_test_loader(directory, streams, **settings):
    """Prepare a tiny run under `directory`, and return its `Loader`."""
    recipe = load_recipe(write_recipe(directory, streams, **settings))
    run_directory = RunDirectory.from_location(str(directory / "run"))
    return prepare_run(recipe, run_directory, None, run_tasks_inline)


class LocalWorkers:
    """Synchronous `LoaderWorkers` whose handles are the values themselves."""

    def __init__(self, loader):
        self.sources = loader.get_active_sources()
        self.streams = loader.create_streams(list(self.sources.values()))
        self.decoder = loader.create_decoder()
        self.rows_requested = 0

    def request_block(self, stream_name, start, row_count):
        self.rows_requested += row_count
        block = self.streams[stream_name].read_block(start, row_count)
        return self.decoder(self.sources[stream_name], block)

    def wait_for_rows(self, request):
        return request


def iterate_batches(loader, position=None, workers=None):
    """Yield each batch, with its assembled `packs`, and the position after it."""
    planner = loader.create_planner(workers or LocalWorkers(loader))
    position = position or LoaderPosition()
    while True:
        batch, position = planner.plan_batch(position)
        packs = [
            assemble_pack([clips[index] for clips, index in layout], loader.corpus.data.pack_frames)
            for layout in batch.pack_layouts
        ]
        yield SimpleNamespace(**vars(batch), packs=packs), position


def take_batches(loader, batch_count, position=None):
    """Return `batch_count` batches from `position`."""
    return [batch for batch, _ in itertools.islice(iterate_batches(loader, position), batch_count)]
