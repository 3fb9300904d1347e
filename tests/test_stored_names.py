"""Names, seeds and digests that are stored in files must not change with a refactoring.

A new field needs a new line in tests/data/stored_names.json. Any other change to that file is a
change of format, which needs a new format number and a reader for the previous one.
"""

import dataclasses
import json
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from tests.support.models import (
    TINY_TOWER,
    load_cached_weights,
    make_model_settings,
    make_network,
    make_trainer,
)
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.evaluation.systems import SystemOutput
from triveni.jobs.labelling.summary import LabelSummary
from triveni.jobs.packages.verify import VerificationResult
from triveni.jobs.preparation.run_plan import ResourceEstimate, StreamPlan
from triveni.jobs.run_directory.checkpoints import TrainingState
from triveni.jobs.run_directory.job_log import JobState
from triveni.jobs.run_directory.parent import ParentRecord
from triveni.jobs.run_directory.status import RunStatus
from triveni.model.backend.device import Backend
from triveni.model.inference.transcript import Span, Word
from triveni.model.scoring.rules import Reference
from triveni.model.scoring.score import Score
from triveni.model.settings import ModelPart
from triveni.model.tower.weights import TowerConfig
from triveni.pipeline.archives.remote import RemoteVersion
from triveni.pipeline.audio.augmentation_audio import AugmentationAudio
from triveni.pipeline.batch import EffectKind
from triveni.pipeline.loader.steering import MixtureChange
from triveni.pipeline.prep.clips import Clip, ClipCopyResult
from triveni.pipeline.prep.dev_split import DevSelection
from triveni.pipeline.prep.directory import Basis, Inventory, Lexicon, Pins, Summary
from triveni.pipeline.prep.eval_index import EvalSetIndex
from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.prep.shard_index import IndexRow
from triveni.pipeline.settings import Extract, Source, StreamSource
from triveni.pipeline.shards.rows import DroppedRow
from triveni.seeding import derive_rng, derive_seed
from triveni.storage.store import compute_short_digest

SNAPSHOT_PATH = Path(__file__).parent / "data/stored_names.json"
STORED_CLASSES = {
    "basis.json": Basis,
    "benchmark reference": Reference,
    "checkpoint backend": Backend,
    "checkpoint state.json": TrainingState,
    "clip row": Clip,
    "copy task": ClipCopyResult,
    "download source": RemoteVersion,
    "draw task": DevSelection,
    "drops.jsonl": DroppedRow,
    "evaluation output": SystemOutput,
    "exclusion.json": Exclusion,
    "index row": IndexRow,
    "init_from.json": ParentRecord,
    "inventory.json": Inventory,
    "job.json": JobState,
    "labelled shard summary": LabelSummary,
    "lexicon.json": Lexicon,
    "pins.json": Pins,
    "plan --json projection": ResourceEstimate,
    "plan --json stream": StreamPlan,
    "recipe": Recipe,
    "score counts": Score,
    "sound files": AugmentationAudio,
    "status --json": RunStatus,
    "steering change": MixtureChange,
    "summary.json": Summary,
    "survey task": EvalSetIndex,
    "tower shape": TowerConfig,
    "transcript span": Span,
    "transcript word": Word,
    "verify --json": VerificationResult,
}


def list_field_paths(annotation, prefix=""):
    """Return the dotted path of each field of the dataclasses and named tuples in `annotation`."""
    if dataclasses.is_dataclass(annotation):
        names = [field.name for field in dataclasses.fields(annotation)]
    elif not (names := getattr(annotation, "_fields", None)):
        return [path for each in get_args(annotation) for path in list_field_paths(each, prefix)]
    hints = get_type_hints(annotation)
    return [
        path
        for name in names
        for path in list_field_paths(hints[name], f"{prefix}{name}.") or [prefix + name]
    ]


def list_tensor_keys():
    settings = make_model_settings("+".join(["v1", *ModelPart]), unfrozen_layers=1, output_width=8)
    network = make_network(settings=settings)
    optimizer_keys = make_trainer(network).optimizer.state_dict()
    parameter_names, _, state_names = zip(*(k.rpartition(".") for k in optimizer_keys), strict=True)
    model_keys = network.heads.state_dict().keys()
    return {
        "model": sorted(model_keys),
        "model without optimizer state": sorted(model_keys ^ set(parameter_names)),
        "optimizer state": sorted(set(state_names)),
    }


def compute_seeds_and_digests():
    extract = Extract(column="id", pattern="(.)-(.)")
    settings = {"name": "a", "language": "hi", "files": ("b",), "speaker_in": (extract,)}
    sources = [Source(**settings), StreamSource(**settings, span_in=extract)]
    return {
        "seed": derive_seed(0, "rows", "हिन्दी", 1),
        "random integers": derive_rng(0, "window", 1).integers(1000, size=4).tolist(),
        "content name": compute_short_digest({"text": "हिन्दी", "values": [1, 0.5, None]}),
        "source settings": [source.to_stored_repr() for source in sources],
        "effect kinds": list(EffectKind),
        "tower fingerprint": load_cached_weights(TINY_TOWER).compute_fingerprint(),
    }


@pytest.fixture(scope="module")
def snapshot():
    return json.loads(SNAPSHOT_PATH.read_text())


@pytest.mark.parametrize("name", STORED_CLASSES)
def test_stored_field_names_are_unchanged(snapshot, name):
    assert list_field_paths(STORED_CLASSES[name]) == snapshot["fields"][name]


def test_state_dict_keys_are_unchanged(snapshot):
    assert list_tensor_keys() == snapshot["tensors"]


def test_seeds_and_digests_are_unchanged(snapshot):
    assert compute_seeds_and_digests() == snapshot["values"]
