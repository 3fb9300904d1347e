"""`warm_start.replay` mixes in the original recipe's streams, at a share independent of size."""

import random

import pytest

from tests.support.local_job import prepare_local_run
from tests.support.local_loader import write_recipe
from tests.support.prep_runs import collect_trained_clip_numbers, make_rows, write_source
from triveni.errors import InputError
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.config.replay import apply_replay_share
from triveni.pipeline.loader.mixture import compute_sampling_probabilities
from triveni.pipeline.prep.row_statistics import RowStatistics

REPLAY = "warm_start.replay=smoke"


def get_names(sources):
    return [source.name for source in sources]


def make_statistics(hours):
    return RowStatistics(rows=int(600 * hours), seconds=3600 * hours, seconds_before=4000 * hours)


@pytest.mark.parametrize("seed", range(5))
def test_each_part_keeps_its_own_mixture_within_its_share(seed):
    rng = random.Random(seed)
    share = rng.uniform(0.05, 0.95)
    recipe = load_recipe("smoke", ["warm_start.replay=pilot", f"warm_start.replay_share={share}"])
    statistics = {s.name: make_statistics(10 ** rng.uniform(-1, 3)) for s in recipe.streams}

    def compute_probabilities(streams, mixture):
        return compute_sampling_probabilities(streams, statistics, mixture, 3600)

    mixed = apply_replay_share(recipe, statistics)
    new, replayed = (
        compute_probabilities(part, recipe.mixture)
        for part in (recipe.streams[:2], recipe.streams[2:])
    )
    expected = {name: (1 - share) * probability for name, probability in new.items()}
    expected |= {name: share * probability for name, probability in replayed.items()}
    assert compute_probabilities(mixed.streams, mixed.mixture) == pytest.approx(expected)


def test_epochs_count_passes_over_the_new_streams():
    alone = load_recipe("smoke", ["train.epochs=2"])
    mixed = load_recipe("smoke", ["train.epochs=2", REPLAY, "warm_start.replay_share=0.5"])
    statistics = {s.name: make_statistics(1000 if "/" in s.name else 1.28) for s in mixed.streams}
    assert mixed.count_steps(statistics) == 2 * alone.count_steps(statistics)


def test_overrides_apply_to_replayed_sources_in_any_order():
    overrides = ["streams.replay/hindi.hours=2", "drop_streams=[replay/english]", REPLAY]
    recipe = load_recipe("smoke", overrides)
    assert recipe == load_recipe("smoke", overrides[::-1])
    assert [(s.name, s.hours) for s in recipe.streams[2:]] == [("replay/hindi", 2)]
    scored_only = load_recipe("smoke", [REPLAY, "warm_start.replay_share=0"])
    assert get_names(scored_only.streams) == ["hindi", "english"]
    assert get_names(scored_only.eval) == ["hindi", "replay/hindi"]


def test_invalid_replay_is_reported(tmp_path):
    (file := tmp_path / "a.yaml").write_text("extends: smoke\nwarm_start: {replay: a.yaml}")
    cases = {
        "replays itself": [f"warm_start.replay={file}"],
        "neither a recipe nor a run": [f"warm_start.replay={tmp_path}"],
        "Did you mean 'replay/hindi'": [REPLAY, "drop_eval=[replay/hind]"],
        "replay_share must be at most": [REPLAY, "warm_start.replay_share=1"],
    }
    for message, overrides in cases.items():
        with pytest.raises(InputError, match=message):
            load_recipe("smoke", overrides)


def test_replayed_run_is_trained_on_without_its_test_speakers(tmp_path):
    rows = make_rows(range(20))  # Five rows per speaker.
    test_set = write_source(tmp_path, "test", make_rows([40], speaker_id="s0"))
    original = write_recipe(tmp_path, [write_source(tmp_path, "talk", rows)], eval=[test_set])
    prepare_local_run(tmp_path / "original", original)
    (directory := tmp_path / "new").mkdir()
    streams = [write_source(directory, "talk", make_rows(range(100, 105)), corpus="new")]
    recipe = write_recipe(directory, streams, warm_start={"replay": "../original"})
    run, loader = prepare_local_run(directory / "run", recipe)
    assert collect_trained_clip_numbers(loader) == {*range(5, 20), *range(100, 105)}
    probabilities = {name: spec.probability for name, spec in loader.compute_stream_specs().items()}
    assert probabilities == pytest.approx({"talk": 0.7, "replay/talk": 0.3})

    moved = load_recipe(recipe, [f"warm_start.replay={original}"])
    assert not moved.find_incompatible_changes(run.recipe)
    assert load_recipe(recipe, ["warm_start.replay_share=0.5"]).find_incompatible_changes(
        run.recipe
    )
