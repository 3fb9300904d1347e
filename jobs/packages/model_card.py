"""Generate a package's model card. It may be published, so it contains no local path or bucket."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import yaml

from triveni.jobs.evaluation.summary import format_score_columns
from triveni.jobs.report.markdown_format import escape_text, format_table
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.parent import UNCHECKED_LEAKAGE_NOTE, is_training_data_known
from triveni.model.package.package import Package
from triveni.model.package.resolution import HUB_ID_PATTERN
from triveni.model.settings import DEFAULT_TOWER, ModelPart, ModelSettings, TowerSource
from triveni.pipeline.archives import ARCHIVE_SCHEME, SOUND_SETS
from triveni.pipeline.audio.augmentation_audio import get_active_directories
from triveni.pipeline.prep.directory import Summary
from triveni.pipeline.settings import Source
from triveni.plural import format_count

DEFAULT_TOWER_FINGERPRINT = "c435861d8f2c509c134f93601fc2f5d36123d22c5dbc272c8e18641605f63e1e"
"""Identifies a local copy of the default tower."""
MODEL_CARD_MARKER = b"library_name: triveni"
"""Distinguishes a generated card, even after manual edits, from any other README."""

_DATASET_PATTERN = re.compile(rf"hf://datasets/({HUB_ID_PATTERN.pattern})", re.ASCII)

_CARD_TEMPLATE = """\
---
{front_matter}---

# A speech recogniser for {languages}

{design}, trained with Triveni. These are the weights of step {step}.

    triveni transcribe --model MODEL recording.wav

`MODEL` is this directory, or its id on the Hugging Face Hub.

## Scores

{scores}

## Data

{data}

Whoever publishes this model chooses its licence. The terms of its data may limit that choice.

## Limits of use

- Do not rely on it where a wrong word can do harm: in medical or legal records, or in deciding
  anything about a person. Recognisers of this design make several times the errors of large ones
  that are built for Indian languages.
- Expect more errors on speech unlike its training data, and many more on speech in an echoing
  room or far from the microphone.
- Errors differ much between languages. They were not measured by dialect, gender or age.
- If it knows Hindi too, it tends to write Urdu in Devanagari unless it is told the language.
- It writes no punctuation or capitals. `--digits` turns only Hindi and English number words into
  digits. Word times are estimates, in steps of 40 ms.
- The tokenizers hold pieces of the training transcripts. A language model in `lm/`, if there is
  one, holds whole phrases from them and from any text that was added.

## Audio tower

{tower}
"""

_DEFAULT_TOWER_TEXT = f"""\
The tower is the audio encoder of [{DEFAULT_TOWER}](https://huggingface.co/{DEFAULT_TOWER}), by
Google DeepMind, under the [Apache 2.0 licence](https://ai.google.dev/gemma/docs/gemma_4_license).
Its model card requires that deployments keep to the
[Gemma Prohibited Use Policy](https://ai.google.dev/gemma/prohibited_use_policy).

`tower.safetensors`, if it is here, holds that encoder's tensors, repacked with no value changed.
Without it, the tower is downloaded on first use."""


def build_model_card(package: Package, run_directory: RunDirectory | None) -> bytes:
    """Render the card as Markdown. Without `run_directory`, it omits scores and training data."""
    tower, streams = get_public_tower_source(package), _list_training_streams(run_directory)
    language_names = (language.name or code for code, language in package.language_table.items())
    front_matter = {
        "library_name": "triveni",
        "pipeline_tag": "automatic-speech-recognition",
        "language": list(package.languages),
        "license": "unknown",
        "base_model": tower.name if HUB_ID_PATTERN.fullmatch(tower.name) else None,
        "datasets": sorted({repo for source, _ in streams for repo in _find_hub_datasets(source)}),
    }
    return _CARD_TEMPLATE.format(
        front_matter=yaml.safe_dump({key: value for key, value in front_matter.items() if value}),
        languages=", ".join(language_names),
        design=_describe_design(package.settings),
        step=package.step,
        scores=_describe_scores(run_directory),
        data=_describe_data(run_directory),
        tower=_describe_tower(tower),
    ).encode()


def get_public_tower_source(package: Package) -> TowerSource:
    """Return the tower source to publish. A tower that exists only locally gets an empty name."""
    source = package.settings.tower
    is_on_hub = HUB_ID_PATTERN.fullmatch(source.name) and not Path(source.name).is_dir()
    if is_on_hub or source.is_random:
        return source
    is_default = package.tower_fingerprint == DEFAULT_TOWER_FINGERPRINT
    return TowerSource() if is_default else TowerSource(name="", revision="")


def _describe_design(settings: ModelSettings) -> str:
    head = "A Transformer reader" if ModelPart.READER in settings.parts else "Small CTC heads"
    is_adapted = settings.unfrozen_layers or ModelPart.LORA in settings.parts
    return f"{head} on a {'fine-tuned' if is_adapted else 'frozen'} audio tower"


def _describe_scores(run: RunDirectory | None) -> str:
    recipe = run.read_recipe() if run and run.is_exported else None
    files = {s: run.get_scores_file(s.name) for s in recipe.eval} if run and recipe else {}
    if not (scores := {source: f.read_json() for source, f in files.items() if f.exists()}):
        return "No scores are recorded for these weights."
    columns = format_score_columns(list(scores.values()))
    rows = [
        (escape_text(source.name), *_describe_source(source), source.language, *cells)
        for source, *cells in zip(scores, *columns.values(), strict=True)
    ]
    table = format_table(["Set", "Source", "Licence", "Language", *columns], rows)
    return table if run and is_training_data_known(run) else f"{table}\n\n{UNCHECKED_LEAKAGE_NOTE}"


def _describe_data(run: RunDirectory | None) -> str:
    groups = defaultdict(list)
    for source, hours in _list_training_streams(run):
        groups[_describe_source(source)].append(f"{escape_text(source.name)} ({hours:.2f})")
    if not run or not groups:
        return "The training data and its licences are not recorded in this package."
    rows = [(*group, ", ".join(dict.fromkeys(streams))) for group, streams in groups.items()]
    table = format_table(["Source", "Licence", "Streams (usable hours)"], rows)
    statistics = (
        run.prep.load_record(Summary).streams.values() if run.prep.has_record(Summary) else ()
    )
    if count := sum(stream.model_labelled_rows for stream in statistics):
        table += f"\n\nOf its training rows, {format_count(count, 'is', 'are')} model-labelled."
    if sounds := ", ".join(_list_public_sound_sets(run)):
        table += f"\n\nIt was augmented with sounds from {sounds}."
    if (run.prep.store / "trained/(parent).json").exists() and not run.pilot.is_exported:
        return f"{table}\n\nTraining began from another model, whose data is not listed here."
    return table


def _describe_tower(tower: TowerSource) -> str:
    if tower.name == DEFAULT_TOWER:
        return _DEFAULT_TOWER_TEXT
    if tower.is_random:
        return "The tower has random weights, for tests. This model does not recognise speech."
    return (
        f"The tower is {escape_text(tower.name) or 'a private copy'}, and its licence is "
        f"unknown. If it derives from {DEFAULT_TOWER}, that model's licence and use policy apply."
    )


def _list_training_streams(run: RunDirectory | None) -> Iterator[tuple[Source, float]]:
    """Yield each stream with its hours, including the streams of the pilot run."""
    for directory in (run, run.pilot) if run else ():
        if (recipe := directory.read_recipe()) and directory.prep.has_record(Summary):
            statistics = directory.prep.load_record(Summary).streams
            yield from ((s, statistics[s.name].seconds / 3600) for s in recipe.streams)


def _list_public_sound_sets(run: RunDirectory) -> list[str]:
    recipes = filter(None, [run.read_recipe(), run.pilot.read_recipe()])
    used = {url for r in recipes for urls in get_active_directories(r.augment) for url in urls}
    return sorted({f"{s.corpus} ({s.licence})" for url, s in SOUND_SETS.items() if url in used})


def _find_hub_datasets(source: Source) -> list[str]:
    return sorted({match[1] for match in map(_DATASET_PATTERN.match, source.patterns) if match})


def _describe_origin(source: Source) -> str:
    if repos := _find_hub_datasets(source):
        return ", ".join(f"[{escape_text(r)}](https://huggingface.co/datasets/{r})" for r in repos)
    if source.patterns[0].startswith("synthetic://"):
        return "Synthetic audio, unlike real voices"
    if source.patterns[0].startswith(ARCHIVE_SCHEME):
        return escape_text(source.patterns[0].removeprefix(ARCHIVE_SCHEME).partition("/")[0])
    return escape_text(source.corpus) or "Private data"


def _describe_source(source: Source) -> tuple[str, str]:
    """Return the Source and Licence cells of a table row."""
    return _describe_origin(source), escape_text(source.licence) or "unknown"
