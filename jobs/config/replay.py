"""Replay: mix the sources of the original recipe into a fine-tuning run, against forgetting."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from triveni.jobs.config.recipe import REPLAY_PREFIX, Recipe
from triveni.pipeline.catalogue import SOURCE_LIST_KEYS
from triveni.pipeline.loader.mixture import compute_sampling_probabilities
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.settings import ShareBounds


def add_replay_sources(tree: Mapping[str, Any], original: Recipe) -> dict[str, Any]:
    """Return the recipe `tree` with the sources and added languages of `original`.

    The evaluation sets are added too: they measure forgetting, and keep their speakers out of the
    replayed streams.
    """
    settings, merged = original.to_dict(), dict(tree)
    merged["languages"] = settings["languages"] | tree["languages"]
    if tree["warm_start"].get("replay_share") == 0:
        settings["streams"] = []  # They would still provide dev clips, and so select the export.
    for key in SOURCE_LIST_KEYS:
        if isinstance(sources := tree.get(key, []), list):  # Validation reports any other type.
            replayed = [each | {"name": REPLAY_PREFIX + each["name"]} for each in settings[key]]
            merged[key] = sources + replayed
    return merged


def apply_replay_share(recipe: Recipe, stream_statistics: Mapping[str, RowStatistics]) -> Recipe:
    """Return `recipe` with a mixture that samples `warm_start.replay_share` from replayed streams.

    The new and the replayed streams are each mixed as if they were alone. The combined
    probabilities are then expressed as fixed group shares and stream weights.
    """
    new_streams, replayed_streams = recipe.partition_streams(stream_statistics)
    if not replayed_streams:
        return recipe
    share, uncapped = recipe.warm_start.replay_share, replace(recipe.mixture, max_passes=None)
    probabilities = {
        name: fraction * probability
        for streams, fraction in ((new_streams, 1 - share), (replayed_streams, share))
        for name, probability in compute_sampling_probabilities(
            streams, stream_statistics, uncapped, total_audio_seconds=0
        ).items()
    }
    totals, weighted_streams = defaultdict[str, float](float), []
    for stream in recipe.streams:
        totals[stream.group] += (probability := probabilities.get(stream.name, 0))
        weight = probability and probability / stream_statistics[stream.name].seconds
        weighted_streams.append(replace(stream, weight=weight, hours=None))
    shares: dict[str, float | ShareBounds] = {g: min(total, 1) for g, total in totals.items()}
    mixture = replace(recipe.mixture, shares=shares)
    return replace(recipe, streams=tuple(weighted_streams), mixture=mixture)
