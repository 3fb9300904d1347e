"""Fuzz cases for recipe files, their YAML, overrides and model variants."""

import contextlib
import re

from tests.fuzz import decode_utf8, register_case
from triveni.jobs.config.recipe_files import load_recipe
from triveni.jobs.config.recipe_yaml import parse_yaml
from triveni.model.settings import ModelSettings

# Without these characters, or escapes for them, a recipe's paths stay in the scratch directory.
PATH_TRAVERSAL_PATTERN = re.compile(rb"[/~\\!\0]|\.\.")

RECIPE = """
train: {steps: 3, loss: {ctc: 0.5}}
streams:
  - {name: calls, language: hi, files: a.parquet, columns: {text: sentence}, where: {ok: true}}
  - {corpus: fleurs, language: [ta, ml], hours: 2, speaker_in: [{column: id, pattern: "(.)_"}]}
eval: [{name: test, language: hi, files: [b.parquet]}]
drop_eval: [test]
mixture: {shares: {hi: {max: 0.5}, ta: 0.1}}
model: {variant: v2+lid, tower: {name: "random:tiny"}}
"""
WARM_START_RECIPE = (
    "extends: smoke\nalso_exclude: [{eval_of: smoke}]\nwarm_start: {pilot: {extends: smoke}}"
)


def _load_recipe_bytes(directory, recipe, overrides):
    with contextlib.chdir(directory):
        (directory / "recipe.yaml").write_bytes(recipe)
        load_recipe("recipe.yaml", overrides).build_pilot_recipe()


@register_case(RECIPE, WARM_START_RECIPE)
def fuzz_recipe_file(data, directory):
    if not PATH_TRAVERSAL_PATTERN.search(data):
        _load_recipe_bytes(directory, data, [])


@register_case("train.epochs=2\nstreams.calls.weight=2\naugment.snr_db=[0, 5]\nhost={cache_gb: 1}")
def fuzz_overrides(data, directory):
    if not PATH_TRAVERSAL_PATTERN.search((text := decode_utf8(data)).encode()):
        _load_recipe_bytes(directory, RECIPE.encode(), text.split("\n"))


@register_case(
    RECIPE,
    "\ufeffa: &a {name: no, n: [010, 1e-3, 1:30, 0x1f, .inf, 2026-01-02]}\r\nb: {<<: *a}",
    '%YAML 1.1\n---\nfiles: !!str ~/a\npattern: "\\u0918\\t"\n? c\n: |\n  d\nn: !!int 1\n',
)
def fuzz_yaml_parser(data, directory):
    """It opens no file, so it allows the paths, escapes and tags that `fuzz_recipe_file` skips."""
    parse_yaml(data, "recipe.yaml")


@register_case("v4+lid", "reader+live+cr+transducer", "dual", expected_errors=[ValueError])
def fuzz_model_variant(data, directory):
    ModelSettings(variant=decode_utf8(data))
