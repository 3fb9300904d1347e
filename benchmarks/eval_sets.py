"""Loads a run's evaluation sets for the decoding benchmarks."""

from collections.abc import Iterator

from triveni.jobs.evaluation.eval_sets import build_language_pair_sets, read_item_audio
from triveni.jobs.evaluation.sources import load_run_eval_sets
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.pipeline.batch import Samples


def load_eval_sets(
    run_directory: str, pair_count: int = 0
) -> Iterator[tuple[str, list[tuple[str, Samples]]]]:
    """Yield each monolingual set's name and its (reference, samples) pairs.

    With `pair_count`, also yield a set of that many concatenated clips for each pair of languages.
    """
    run = RunDirectory.from_location(run_directory)
    recipe = run.read_recipe()
    all_sets = load_run_eval_sets(run, recipe.eval if recipe else [])
    eval_sets = [eval_set for eval_set in all_sets if eval_set.is_monolingual_speech]
    pair_sets = build_language_pair_sets(eval_sets, pair_count, seed=0) if pair_count else ()
    for eval_set in [*eval_sets, *pair_sets]:
        references = (item.reference.text for item in eval_set.items)
        yield eval_set.name, list(zip(references, read_item_audio(eval_set.items), strict=True))
