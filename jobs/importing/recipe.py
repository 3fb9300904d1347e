"""Generate the recipe of an import: `small`, adjusted to the durations of the clips."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from triveni.jobs.config.built_ins import BUILT_IN_RECIPE_PATHS
from triveni.jobs.config.recipe_yaml import read_yaml
from triveni.jobs.importing.shards import get_split_directory
from triveni.jobs.importing.split_overlap import LanguageSplit
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.manifests.entries import DEV, TEST, TRAIN
from triveni.pipeline.settings import DataSettings
from triveni.pipeline.text.scripts import LanguageTable

BASE_RECIPE = "small"
MIN_STEPS = 300
"""Without a minimum, a few epochs over a few minutes of audio would end during the warm-up."""
MIN_SHUFFLE_S = 300
PACK_FRAMES_MULTIPLE = 256


def generate_recipe_yaml(
    splits_by_language: Mapping[str, LanguageSplit],
    added_languages: LanguageTable,
    markup: str | None,
    corpus: str,
) -> str:
    """Return the YAML of a recipe with one stream per language and one set per held-out split."""
    base = read_yaml(BUILT_IN_RECIPE_PATHS[BASE_RECIPE])
    durations_s = [e.duration_s for s in splits_by_language.values() for e in s.training_entries]
    longest_s, total_s = math.ceil(max(durations_s)), math.ceil(sum(durations_s))
    train_sources, test_sources, dev_sources = (
        list(_build_sources(splits_by_language, split, markup, corpus))
        for split in (TRAIN, TEST, DEV)
    )
    declared = {code: {"script": language.script} for code, language in added_languages.items()}
    recipe: dict[str, Any] = {
        "extends": BASE_RECIPE,
        **({"languages": declared} if declared else {}),
        "streams": train_sources,
        "eval": test_sources + dev_sources,
        "data": {"max_seconds": max(longest_s, round(DataSettings.max_seconds))},
    }
    pack_frames = PACK_FRAMES_MULTIPLE * math.ceil(longest_s * FRAME_RATE / PACK_FRAMES_MULTIPLE)
    if pack_frames > base["data"]["pack_frames"]:
        recipe["data"]["pack_frames"] = pack_frames
    if total_s < base["data"]["shuffle_seconds"]:
        recipe["data"]["shuffle_seconds"] = max(total_s, MIN_SHUFFLE_S)
    step_s = (base["data"] | recipe["data"])["pack_frames"] / FRAME_RATE
    if base["train"]["epochs"] * total_s < MIN_STEPS * step_s:
        recipe["train"] = {"steps": MIN_STEPS}
    return yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None, width=100)


def _build_sources(
    splits_by_language: Mapping[str, LanguageSplit], split: str, markup: str | None, corpus: str
) -> Iterator[dict[str, Any]]:
    for code, language_split in splits_by_language.items():
        entries = language_split.training_entries + language_split.held_out_entries
        if any(entry.split == split for entry in entries):
            name = code if split == TRAIN else f"{code}-{split}"
            source: dict[str, Any] = {"name": name, "language": code, "corpus": corpus}
            source["files"] = get_split_directory(code, split)
            if markup:
                source["markup"] = markup
            if not language_split.is_speaker_disjoint:
                source["columns"] = {"speaker": None}
                if language_split.is_recording_disjoint:
                    source["columns"]["recording"] = "recording"
            yield source
