"""The recipe schema: every setting of a run, its validation, and the comparison made on resume."""

import contextlib
import dataclasses
import math
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from triveni.errors import InputError, format_suggestion, validate_bounds
from triveni.model.scoring import vistaar
from triveni.model.scoring.rules import get_scoring_rule
from triveni.model.settings import Compute, ModelPart, ModelSettings, TrainSettings
from triveni.pipeline import catalogue
from triveni.pipeline.batch import FRAME_RATE
from triveni.pipeline.loader.mixture import is_stream_sampled
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.settings import CorpusSettings, StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.text.scripts import LATIN, NON_SPEECH, Language

REPLAY_PREFIX = "replay/"
"""Precedes the name of each source that `warm_start.replay` adds."""
_LANGUAGES_ADAPTER = TypeAdapter(dict[str, Language], config=ConfigDict(extra="forbid"))


@dataclass(frozen=True, kw_only=True)
class HostSettings(Compute):
    """Settings of the machines. They do not affect the batches, so they may change on resume."""

    trainers: int | None = None
    """Number of trainer processes. By default, one per free GPU, or one on a CPU."""
    deadline_minutes: float = 10
    """Time without progress, in minutes, after which a worker counts as hung and is restarted."""
    cache_dir: str = "~/.cache/triveni/shards"
    """Directory of the shard cache on each node."""
    cache_gb: float = 100
    """Size limit of the shard cache on each node, in GB."""
    stream_actors: int | None = None
    """Maximum number of actors that read streams. By default, two per CPU, and at most one per
    stream. More actors hide network latency; fewer use less memory.
    """
    block_rows: int = 64
    """Rows per decode task."""
    read_ahead: int = 4
    """Number of batches to prefetch."""
    checkpoint_steps: int = 500
    """Interval between checkpoints, in steps."""
    checkpoint_minutes: float = 10
    """Maximum time between checkpoints, in minutes."""
    keep_checkpoints: int = 3
    """Number of recent checkpoints to keep, in addition to the best one."""
    dev_steps: int = 1000
    """Interval between evaluations of the dev set, in steps."""
    examples: int = 0
    """Number of reference and hypothesis pairs to print from each evaluation set."""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_bounds(self, at_least=0, field_names="cache_gb read_ahead examples")
        validate_bounds(self, above=0, field_names="checkpoint_minutes deadline_minutes")
        validate_bounds(self, at_most=10_000, field_names="block_rows read_ahead stream_actors")
        validate_bounds(self, at_least=1, field_names="trainers stream_actors block_rows")
        validate_bounds(self, at_least=1, field_names="checkpoint_steps keep_checkpoints dev_steps")

    @property
    def timeout_s(self) -> float:
        """`deadline_minutes` in seconds."""
        return 60 * self.deadline_minutes

    @property
    def driver_timeout_s(self) -> float:
        """Exceeds `timeout_s`, so that a worker blocked on a hung one is first to report it."""
        return 1.5 * self.timeout_s

    def open_cache(self) -> RangeCache:
        """Open this node's shard cache."""
        return RangeCache(Path(self.cache_dir), int(self.cache_gb * 1e9))


@dataclass(frozen=True, kw_only=True)
class WarmStartSettings:
    """Initialization from a parent model: that of `--init-from`, or else the pilot."""

    pilot: dict[str, Any] | None = None
    """A complete recipe that is trained first as the parent, unless `--init-from` is set."""
    keep_tokenizers: tuple[str, ...] | None = None
    """Scripts whose tokenizers are inherited from the parent. By default, all of the parent's."""
    new_script_bias: float = -2
    """Initial logit bias of a script that the parent does not have."""
    new_script_lr_factor: float = 3
    """Learning rate multiplier for newly initialized output rows."""
    replay: str | None = None
    """A recipe or a run directory whose streams are mixed in against forgetting, and whose
    evaluation sets are scored. Their names get the prefix `replay/`.
    """
    replay_share: float = 0.3
    """The fraction of the sampled rows that come from `replay`. With 0, it is only scored."""

    def __post_init__(self) -> None:
        validate_bounds(self, field_names="new_script_bias")
        validate_bounds(self, above=0, field_names="new_script_lr_factor")
        validate_bounds(self, at_least=0, at_most=0.99, field_names="replay_share")


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
@dataclass(frozen=True, kw_only=True)
class Recipe(CorpusSettings):
    """All settings of a run: data, model, optimization and host."""

    model: ModelSettings = field(default_factory=ModelSettings)
    """The model architecture."""
    train: TrainSettings
    """Training length, optimizer, learning rate schedule and losses."""
    warm_start: WarmStartSettings = field(default_factory=WarmStartSettings)
    """Initialization from another model's weights, and replay of its data."""
    language_model: bool = True
    """Add an n-gram language model to the package, and score with it as well as greedily."""
    host: HostSettings = field(default_factory=HostSettings)
    """Devices, workers, cache and checkpoint intervals. These may change on resume."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.streams:
            raise ValueError("streams is empty; add a stream with a name, a language and files")
        self.require_known_languages()
        known = self.known_languages
        scripts = {known[s.language].script for s in self.streams if s.language in known}
        if self.has_native_labels and scripts <= {LATIN}:
            raise ValueError(
                "a native output needs a language besides English, and a script besides Latin; "
                "change model.variant"
            )
        for source in self.eval:
            get_scoring_rule(source.rule)
            if source.rule == "vistaar" and source.language in self.languages:
                vistaar.require_normalizer(source.language)

    @classmethod
    def from_dict(cls, settings: Mapping[str, Any]) -> Self:
        """Resolve catalogue entries and validate. Raise one `InputError` listing all problems."""
        with _translate_validation_errors():
            return TypeAdapter(cls).validate_python(catalogue.resolve_catalogue_entries(settings))

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as JSON-compatible values."""
        settings: dict[str, Any] = TypeAdapter(Recipe).dump_python(self, mode="json")
        return settings

    @property
    def has_native_labels(self) -> bool:
        """Whether the model has a native-script output, which needs separate labels."""
        return ModelPart.NATIVE in self.model.parts

    def build_pilot_recipe(self) -> "Recipe | None":
        """Return the pilot's recipe, or None if `warm_start.pilot` is unset.

        The pilot uses this recipe's `model` and `host`, with the smaller `unfrozen_layers` of the
        two, and excludes this recipe's evaluation sets from its training data.
        """
        if self.warm_start.pilot is None:
            return None
        pilot = Recipe.from_dict(self.warm_start.pilot)
        if pilot.warm_start.pilot is not None:
            raise InputError("A pilot cannot have a pilot. Train it first, and use --init-from.")
        unfrozen_layers = min(pilot.model.unfrozen_layers, self.model.unfrozen_layers)
        pilot = dataclasses.replace(
            pilot,
            model=dataclasses.replace(self.model, unfrozen_layers=unfrozen_layers),
            host=self.host,
            drop_eval=tuple(dict.fromkeys([*pilot.drop_eval, *self.drop_eval])),
            drop_streams=tuple(dict.fromkeys([*pilot.drop_streams, *self.drop_streams])),
            language_model=False,
        )
        return pilot.add_exclusions([*self.eval, *self.also_exclude])

    def partition_streams(
        self, stream_statistics: Mapping[str, RowStatistics]
    ) -> tuple[list[StreamSource], list[StreamSource]]:
        """Return the new streams and the replayed ones. Without replayed speech, all are new."""
        is_enabled = self.warm_start.replay is not None
        replayed = [s for s in self.streams if is_enabled and s.name.startswith(REPLAY_PREFIX)]
        speech = (stream for stream in replayed if stream.language != NON_SPEECH)
        if any(
            is_stream_sampled(s, self.mixture) and stream_statistics[s.name].rows for s in speech
        ):
            return [stream for stream in self.streams if stream not in replayed], replayed
        return list(self.streams), []

    def count_steps(self, stream_statistics: Mapping[str, RowStatistics]) -> int:
        """Return the run's length in steps, from `train.steps`, `train.hours` or `train.epochs`."""
        train, (new_streams, replayed_streams) = (
            self.train,
            self.partition_streams(stream_statistics),
        )
        sampled = (stream for stream in new_streams if is_stream_sampled(stream, self.mixture))
        epoch_seconds = sum(stream_statistics[stream.name].seconds for stream in sampled)
        if replayed_streams:  # An epoch is one pass over the new streams, plus their replay.
            epoch_seconds /= 1 - self.warm_start.replay_share
        seconds = 3600 * (train.hours or 0) + epoch_seconds * (train.epochs or 0)
        step_frames = train.packs_per_step * self.data.pack_frames
        return train.steps or math.ceil(seconds * FRAME_RATE / step_frames)

    def find_changed_keys(self, previous: "Recipe") -> dict[str, tuple[Any, Any]]:
        """Map the dotted key of each setting that differs to its old and new values."""
        old, new = (dict(_flatten_settings(recipe.to_dict())) for recipe in (previous, self))
        changed = [key for key in old | new if old.get(key) != new.get(key)]
        # If the names in a source list changed, report the list's key and omit per-source keys.
        changed = [key for key in changed if key.partition(".")[0] not in {*changed} - {key}]
        return {key: (old.get(key), new.get(key)) for key in changed}

    def find_incompatible_changes(self, previous: "Recipe") -> list[str]:
        """Describe each change from `previous` that prevents an exact resume.

        The paths of files and of the tower may change, because they are compared by content.
        """
        return [
            f"{key} was {old} and is now {new}"
            for key, (old, new) in self.find_changed_keys(previous).items()
            if not self._is_mutable_on_resume(key)
        ]

    def _is_mutable_on_resume(self, key: str) -> bool:
        if key.startswith(("model.reader.", "train.reader_")):
            return ModelPart.READER not in self.model.parts
        if key.startswith(("model.lora.", "train.lora_")):
            return ModelPart.LORA not in self.model.parts
        if key == "warm_start.replay":  # It may move, and its sources are compared.
            return True
        if key == "warm_start.replay_share":
            return self.warm_start.replay is None
        prefixes = ("host.", "model.tower.", "warm_start.pilot", "accept_terms", "language_model")
        return key.startswith(prefixes) or key.endswith((".files", "_folders"))


def parse_languages(declarations: Any) -> dict[str, Language]:
    """Validate a recipe's `languages` separately, because its other keys may refer to them."""
    with _translate_validation_errors("languages"):
        return _LANGUAGES_ADAPTER.validate_python(declarations)


@contextlib.contextmanager
def _translate_validation_errors(*key_prefix: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as validation_error:
        errors = (
            {**error, "loc": (*key_prefix, *error["loc"])} for error in validation_error.errors()
        )
        problems = dict.fromkeys(map(_format_validation_error, errors))
        raise InputError("\n  ".join(["The recipe cannot be used:", *problems])) from None


def _flatten_settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf with its dotted key. Sources are keyed by name instead of index."""
    if key in catalogue.SOURCE_LIST_KEYS:
        yield key, [source["name"] for source in value]
        value = {source["name"]: source for source in value}
    if isinstance(value, dict):
        for name, child in value.items():
            yield from _flatten_settings(child, f"{key}.{name}" if key else name)
    else:
        yield key, value


def _format_validation_error(error: Mapping[str, Any]) -> str:
    path = error["loc"]
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "unexpected_keyword_argument":
        message = (
            f"no such setting. {format_suggestion(str(path[-1]), _list_field_names(path[:-1]))}"
        )
    return f"{'.'.join(map(str, path))}: {message}" if path else message


def _list_field_names(path: tuple[str | int, ...]) -> list[str]:
    """Return the fields of the settings class at the pydantic error location `path`."""
    annotation: Any = Recipe
    for part in path:
        if dataclasses.is_dataclass(annotation):
            annotation = typing.get_type_hints(annotation)[str(part)]
        else:  # A tuple of sources, a mapping, or a union whose last member is a dataclass.
            annotation = typing.get_args(annotation)[0 if isinstance(part, int) else -1]
        if type(None) in typing.get_args(annotation):
            annotation = typing.get_args(annotation)[0]
    return [setting.name for setting in dataclasses.fields(annotation)]
