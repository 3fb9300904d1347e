"""Generate the recipe of an output directory: `small`, with one stream per language."""

import math
from collections.abc import Mapping
from typing import Any

import yaml

from triveni.jobs.importing.recipe import BASE_RECIPE
from triveni.jobs.labelling.output import SHARDS_DIRECTORY
from triveni.jobs.labelling.summary import LabelSummary
from triveni.jobs.labelling.teachers import Teacher
from triveni.pipeline.settings import DataSettings
from triveni.pipeline.text.scripts import LANGUAGES, LATIN
from triveni.storage.store import Store

MAX_TRAINING_CLIP_S = 40
"""The longest clip that fits a pack of `BASE_RECIPE`."""


def generate_recipe_yaml(
    summary: LabelSummary, stream_settings: Mapping[str, Any], teacher: Teacher, directory: Store
) -> str:
    """Return the recipe of the shards in `directory`. Each stream also gets `stream_settings`."""
    files = str(directory / SHARDS_DIRECTORY) if "://" in directory.url else SHARDS_DIRECTORY
    languages = {code: teacher.languages[code] for code in sorted(summary.languages)}
    streams = []
    for code, language in languages.items():
        stream = {"name": f"{code}-labelled", "language": code, "files": files, **stream_settings}
        if teacher.writes_native_script and language.script != LATIN and not summary.audited.rows:
            stream["native_only"] = True
        streams.append(stream)
    added = {
        code: {"script": each.script} for code, each in languages.items() if code not in LANGUAGES
    }
    recipe: dict[str, Any] = {"extends": BASE_RECIPE, "languages": added, "streams": streams}
    if summary.longest_s > DataSettings.max_seconds:
        recipe["data"] = {"max_seconds": min(math.ceil(summary.longest_s), MAX_TRAINING_CLIP_S)}
    recipe = {key: value for key, value in recipe.items() if value}
    return yaml.safe_dump(recipe, sort_keys=False, default_flow_style=None, width=100)
