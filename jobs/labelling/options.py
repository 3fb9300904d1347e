"""The options of `triveni label` that describe its source and its workers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from triveni.errors import InputError
from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.importing.corpus_name import validate_corpus_name
from triveni.jobs.transcribe.inputs import ChannelSelector
from triveni.model.settings import Compute
from triveni.pipeline.settings import Extract

_OPTION_NAMES = {"audio_directory": "--audio-folder", "ignored_columns": "--ignore-column"}


@dataclass(frozen=True, kw_only=True)
class SourceOptions:
    """SOURCE and its options. Each field has the meaning of the option of that name."""

    location: str
    stream: str | None = None
    language: str | None = None
    corpus: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """The `--ROLE-column` options, by role."""
    ignored_columns: tuple[str, ...] = ()
    speaker_pattern: str | None = None
    channel: ChannelSelector = None
    ignore_manifests: bool = False
    audio_directory: Path | None = None
    first_channel: int | None = None
    markup: str | None = None
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        validate_corpus_name(self.corpus or "")

    def build_speaker_rule(self, column: str) -> Extract | None:
        """Return `--speaker-pattern` as a rule on `column`, or None if it is unset."""
        try:
            return (
                Extract(column=column, pattern=self.speaker_pattern)
                if self.speaker_pattern
                else None
            )
        except ValueError as error:
            raise InputError(f"Cannot use --speaker-pattern: {error}.") from None

    def reject_options(self, source_kind: str, field_names: str) -> None:
        """Raise `InputError` if a field, or a role in `columns`, that has no effect is set."""
        defaults = SourceOptions(location=self.location)
        for name in field_names.split():
            role = name.removesuffix("_column")
            is_set = (
                role in self.columns
                if role != name
                else getattr(self, name) != getattr(defaults, name)
            )
            if is_set:
                option = _OPTION_NAMES.get(name, f"--{name.replace('_', '-')}")
                raise InputError(f"{option} has no effect on {source_kind}. Remove it.")


def build_host_settings(
    compute: Compute, worker_count: int | None, cache_directory: str | None, cache_gb: float | None
) -> HostSettings:
    """Combine the options with the defaults of a recipe's `host`."""
    if cache_directory and not cache_directory.startswith("~"):
        cache_directory = str(Path(cache_directory).absolute())
    try:
        return HostSettings(
            device=compute.device,
            precision=compute.precision,
            trainers=worker_count,
            cache_dir=cache_directory or HostSettings.cache_dir,
            cache_gb=HostSettings.cache_gb if cache_gb is None else cache_gb,
        )
    except ValueError as error:
        raise InputError(f"{error}.") from None
