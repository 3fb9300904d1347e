"""Run prep on small Parquet sources, and read which clips it held out or trains on."""

from tests.support.local_loader import run_tasks_inline, take_batches, write_recipe
from tests.support.shards import get_clip_numbers, make_row, write_shard
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.stages.prep import prepare_run
from triveni.pipeline.prep.clips import read_clips
from triveni.pipeline.prep.directory import Summary

DEV_SETTINGS = {"fraction": 0.2, "min_hours": 0}


def write_source(directory, name, rows, language="en", **settings):
    """Write `rows` as one shard, and return the source's recipe entry."""
    files = write_shard(directory / f"{name}.parquet", rows)
    return {"name": name, "language": language, "files": files, **settings}


def make_rows(numbers, language="en", **overrides):
    """Return a one-second row for each clip number."""
    return [make_row(number, language, seconds=1, **overrides) for number in numbers]


def run_prep(directory, streams, resumed=None, options=None, **settings):
    """Prepare a run in `directory`. `options` are keyword arguments of `prepare_run`."""
    directory.mkdir(exist_ok=True)
    recipe = load_recipe(write_recipe(directory, streams, **settings))
    run_directory = RunDirectory.from_location(str(directory / "run"))
    return prepare_run(recipe, run_directory, resumed, run_tasks_inline, **options or {})


def collect_trained_clip_numbers(loader):
    """Return the clip numbers in the first 40 batches."""
    packs = (pack for batch in take_batches(loader, 40) for pack in batch.packs)
    return {number for pack in packs for number in get_clip_numbers(pack)}


def read_held_out_clips(loader, eval_set_name=None):
    """Return the clips of an evaluation set, or by default of the dev set."""
    summary = loader.prep_directory.load_record(Summary)
    clip_set = summary.eval[eval_set_name] if eval_set_name else summary.dev
    return list(read_clips(loader.prep_directory.get_clip_files(clip_set)))


def read_held_out_clip_numbers(loader, eval_set_name=None):
    """Return the clip numbers of `read_held_out_clips`."""
    return [int(clip.samples[0]) for clip in read_held_out_clips(loader, eval_set_name)]
