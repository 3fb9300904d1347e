"""The recipe settings for data: sources, filtering, mixture, dev split and tokenizers."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from triveni.errors import validate_bounds, validate_choice
from triveni.pipeline.augment_settings import AugmentSettings
from triveni.pipeline.batch import FRAME_RATE, SAMPLE_RATE
from triveni.pipeline.text.added_languages import merge_built_in_languages
from triveni.pipeline.text.markup import MARKUPS
from triveni.pipeline.text.scripts import (
    CODE_MIXED,
    NON_SPEECH,
    Language,
    LanguageTable,
    get_script,
)
from triveni.storage.store import format_for_digest

UNITS_PER_SECOND = {"seconds": 1, "milliseconds": 1000, "samples": SAMPLE_RATE}
LOANWORDS_LEARN, LOANWORDS_APPLY = "learn", "apply"


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The Parquet columns of a source. A dotted name, such as `audio.path`, is a struct field.

    The `speaker` and `duration` columns may be absent only under their default names.
    """

    audio: str = "audio"
    """The audio: encoded files or sample arrays, or a struct with a `bytes` or `array` field."""
    text: str | None = "text"
    """The transcript. Null if there is none, as for non-speech or the input of `triveni label`."""
    speaker: str | None = "speaker_id"
    """The speaker id. The speakers of evaluation and dev sets are excluded from training."""
    recording: str | None = None
    """The recording id. All clips of a recording stay in one split, whoever the speaker is."""
    duration: str | None = "duration"
    """The clip's duration, in the source's `duration_unit`."""
    verbatim: str | None = None
    """A second transcript, which is only searched for tags that mark untranscribed speech."""
    alternatives: tuple[str, ...] = ()
    """Additional reference transcripts of an evaluation clip."""


@dataclass(frozen=True, kw_only=True)
class Extract:
    """A rule that extracts values from a column with a regular expression."""

    column: str
    """The column to search, such as `audio.path`."""
    pattern: str
    """A regular expression whose capture groups are the extracted values."""

    def __post_init__(self) -> None:
        try:
            groups = re.compile(self.pattern).groups
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{self.pattern!r} is not a regular expression: {error}") from None
        if not groups:
            raise ValueError(f"{self.pattern!r} has no capture group; put ( ) around the value")

    def extract_groups(self, value: object) -> list[str]:
        """Return the groups that matched in `str(value)`, or an empty list if there is no match."""
        match = None if value is None else re.search(self.pattern, str(value))
        return [part for part in match.groups() if part is not None] if match else []


@dataclass(frozen=True, kw_only=True)
class Source:
    """Parquet files in one language: an evaluation set, or the rows of a stream."""

    name: str
    """The name in logs and reports, unique in its list: letters, digits and `_ . + - /`."""
    language: str
    """The language code, such as `hi`, or `none` for audio without speech."""
    files: str | tuple[str, ...]
    """A file, directory, glob, `hf://datasets/org/repo[@revision]/glob`, `s3://`, `gs://` or
    `archive://` URL, or a list of them.
    """
    hours: float | None = None
    """For a stream, the planned hours, which select a seeded subset of its shards. For an
    evaluation set, the maximum hours to score.
    """
    columns: Columns = field(default_factory=Columns)
    """The names of the Parquet columns."""
    corpus: str = ""
    """The namespace of speaker and recording ids, which are compared only within a corpus."""
    licence: str = ""
    """The data's licence, which is recorded with the model."""
    markup: str = "plain"
    """The transcripts' annotation convention, which determines how tags and glosses are parsed."""
    speaker_in: tuple[Extract, ...] = ()
    """Rules that extract speaker ids besides `columns.speaker`. Any one can exclude a row."""
    recording_in: tuple[Extract, ...] = ()
    """Rules that extract recording ids besides `columns.recording`."""
    span_in: Extract | None = None
    """A rule that extracts a clip's start and end in `duration_unit`, if it has no duration."""
    duration_unit: str = "seconds"
    """The unit of durations and spans: `seconds`, `milliseconds` or `samples` (at 16 kHz)."""
    sample_rate: int | None = field(default=None, repr=False)
    """The sample rate of sample arrays in Hz, for shards without a sample rate column."""
    megabytes_per_hour: float | None = None
    """The size of an hour of audio, which converts `hours` to shards. It is measured if unset."""
    where: dict[str, bool | str] = field(default_factory=dict, hash=False)
    """A row filter: only rows with these values in these columns are trained on or scored."""
    loanwords: str | None = None
    """`learn` builds the loanword lexicon from this source's glosses. `apply` rewrites a source
    without glosses with that lexicon.
    """
    rule: str = field(default="standard", repr=False)
    """The scoring rule of an evaluation set: `standard`, `vistaar` or `vaani`."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.+-]*(/\w[\w.+-]*)*", self.name):
            raise ValueError(f"the name {self.name!r} may hold only letters, digits and _ . + - /")
        if not self.patterns or not all(self.patterns):
            raise ValueError("files is empty; give a file, a directory, a glob or a list of them")
        validate_choice("markup", self.markup, MARKUPS)
        validate_choice("duration unit", self.duration_unit, UNITS_PER_SECOND)
        if self.loanwords is not None:
            validate_choice("loanwords setting", self.loanwords, [LOANWORDS_LEARN, LOANWORDS_APPLY])
        if self.span_in and re.compile(self.span_in.pattern).groups != 2:
            raise ValueError("span_in.pattern needs two groups, the start and the end")
        validate_bounds(self, above=0, field_names="hours megabytes_per_hour")
        validate_bounds(self, at_least=1000, at_most=768_000, field_names="sample_rate")

    @property
    def patterns(self) -> tuple[str, ...]:
        """`files` as a tuple."""
        return (self.files,) if isinstance(self.files, str) else self.files

    @property
    def file_stem(self) -> str:
        """`name` in a form that is valid in a file name."""
        return self.name.replace("/", "~")

    def to_stored_repr(self) -> str:
        """Return the repr that inventory.json and the names of prepared evaluation sets use."""
        return format_for_digest(self, _STORED_CLASS_NAMES)


@dataclass(frozen=True, kw_only=True)
class StreamSource(Source):
    """A source of training rows."""

    weight: float = 1.0
    """The multiplier of the stream's hours when its group's share is divided. 0 disables it."""
    code_mixed_only: bool = False
    """Keep only code-mixed rows, and count the stream in the code-mixed group of the mixture."""
    native_only: bool = field(default=False, repr=False)
    """The transcripts write English words in the native script, so in a model with both outputs
    they train only the native-script one.
    """
    model_labelled: bool = field(default=False, repr=False)
    """A model wrote the transcripts, so no row becomes a dev clip. The output of `triveni label`
    marks its own rows, and does not need this key.
    """
    min_confidence: float | None = field(default=None, repr=False)
    """Drop model-labelled rows whose `confidence` column, from 0 to 1, is below this value."""
    max_cer: float | None = field(default=None, repr=False)
    """Drop rows whose `cer` column, the percentage from a label audit, is above this value."""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_bounds(self, at_least=0, field_names="weight max_cer")
        validate_bounds(self, at_least=0, at_most=1, field_names="min_confidence")

    @property
    def group(self) -> str:
        """The key of the stream in `mixture.shares`."""
        return CODE_MIXED if self.code_mixed_only else self.language


# These strings are part of the stored format.
_STORED_CLASS_NAMES: dict[type, str] = {
    Columns: "Columns",
    Extract: "Extract",
    Source: "Source",
    StreamSource: "StreamSource",
}


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """Duration filtering, packing and shuffling of training rows."""

    min_seconds: float = 0.5
    """Shorter training clips are dropped. Evaluation clips are never dropped for their duration."""
    max_seconds: float = 20.0
    """Longer training clips are dropped."""
    pack_frames: int = 2048
    """The length of a pack in frames, at 25 frames per second. It must cover `max_seconds`."""
    shuffle_seconds: float = 10_800
    """The shuffle buffer's size in seconds of audio. Each takes 80 kB of Ray's object store."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0.1, field_names="min_seconds")
        validate_bounds(self, above=self.min_seconds, field_names="max_seconds")
        validate_bounds(self, above=0, at_most=1_000_000, field_names="shuffle_seconds")
        min_frames = self.max_seconds * FRAME_RATE
        validate_bounds(self, at_least=min_frames, at_most=100_000, field_names="pack_frames")

    def get_duration_drop_reason(self, duration_s: float) -> str:
        """Return "too_short" or "too_long" for a clip that is dropped, and otherwise ""."""
        if duration_s < self.min_seconds:
            return "too_short"
        return "too_long" if duration_s > self.max_seconds else ""


@dataclass(frozen=True, kw_only=True)
class ShareBounds:
    """Bounds on a group's fraction of the sampled rows. Equal bounds fix the fraction."""

    min: float = 0.0
    """The minimum fraction, from 0 to 1."""
    max: float = 1.0
    """The maximum fraction, from `min` to 1."""

    def __post_init__(self) -> None:
        if not 0 <= self.min <= self.max <= 1:
            raise ValueError(f"a share needs 0 <= min <= max <= 1, not {self.min} and {self.max}")


@dataclass(frozen=True, kw_only=True)
class MixtureSettings:
    """Sampling probabilities of groups: one for each language, and one for code-mixed streams."""

    temperature: float = 0.5
    """The exponent on each group's hours: 1 is proportional to the data, and 0 is uniform."""
    shares: dict[str, float | ShareBounds] = field(default_factory=dict)
    """A fixed fraction of the sampled rows, or `{min, max}` bounds on it, by group."""
    max_passes: float | None = None
    """The maximum number of epochs over any speech stream. The excess goes to other streams."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0, field_names="temperature")
        validate_bounds(self, above=0, field_names="max_passes")
        for group in self.shares:
            self.get_share_bounds(group)

    def get_share_bounds(self, group: str) -> ShareBounds:
        """Return the bounds of `group`, which default to `[0, 1]`."""
        share = self.shares.get(group, ShareBounds())
        return share if isinstance(share, ShareBounds) else ShareBounds(min=share, max=share)


@dataclass(frozen=True, kw_only=True)
class DevSettings:
    """The size of each language's dev set, which is at most a fifth of its training data."""

    fraction: float = 0.01
    """The fraction of a language's hours to hold out, before the bounds apply."""
    min_hours: float = 0.5
    """The minimum hours per language."""
    max_hours: float = 1.0
    """The maximum hours per language."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0, field_names="fraction min_hours max_hours")


@dataclass(frozen=True, kw_only=True)
class TokenizerSettings:
    """The subword tokenizers, one per script."""

    units: Literal["learned", "bpe", "gemma"] = "learned"
    """`learned` trains SentencePiece's unigram model on the transcripts. `bpe` trains byte-pair
    encoding, whose short, frequent pieces suit a few hours of speech. `gemma` selects the Gemma
    tokenizer's pieces that the transcripts use.
    """
    balance: float = 1.0
    """The exponent on each language's fraction of its script's text. 0 weights them equally."""
    pieces: int = 768
    """The maximum vocabulary size per script. It must cover the script's alphabet."""
    pieces_by_script: dict[str, int] = field(default_factory=dict)
    """Overrides of `pieces`, by script name."""

    def __post_init__(self) -> None:
        validate_bounds(self, at_least=0, field_names="balance")
        validate_bounds(self, at_least=1, at_most=1_000_000, field_names="pieces")
        sizes = {get_script(script).name: size for script, size in self.pieces_by_script.items()}
        object.__setattr__(self, "pieces_by_script", sizes)


@dataclass(frozen=True, kw_only=True)
class CorpusSettings:
    """The recipe settings that determine the content of every batch."""

    seed: int = 0
    """The seed from which every random choice of the run is derived."""
    languages: dict[str, Language] = field(default_factory=dict)
    """Definitions of languages that are not built in, by language code."""
    streams: tuple[StreamSource, ...] = ()
    """The training sources."""
    eval: tuple[Source, ...] = ()
    """The evaluation sets. Their speakers, recordings and audio are excluded from training."""
    also_exclude: tuple[Source, ...] = ()
    """Sets that are excluded from training like evaluation sets, but are not scored."""
    drop_eval: tuple[str, ...] = ()
    """The names of inherited sets to remove from `eval` and `also_exclude`."""
    drop_streams: tuple[str, ...] = ()
    """The names of inherited streams to remove from `streams`."""
    accept_terms: tuple[str, ...] = ()
    """The names of the restricted licence terms that the user accepts."""
    data: DataSettings = field(default_factory=DataSettings)
    """Duration filtering, packing and shuffling."""
    mixture: MixtureSettings = field(default_factory=MixtureSettings)
    """The sampling probabilities of languages and streams."""
    augment: AugmentSettings = field(default_factory=AugmentSettings)
    """Waveform augmentation."""
    dev: DevSettings = field(default_factory=DevSettings)
    """The size of the dev sets that are held out of the streams."""
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    """The subword tokenizers."""

    def __post_init__(self) -> None:
        scored = tuple(source for source in self.eval if source.name not in self.drop_eval)
        scored_sources = [replace(source, hours=None) for source in scored]
        unscored = tuple(
            source
            for source in self.also_exclude
            if source.name not in self.drop_eval
            and replace(source, hours=None) not in scored_sources
        )
        streams = tuple(stream for stream in self.streams if stream.name not in self.drop_streams)
        object.__setattr__(self, "streams", streams)
        object.__setattr__(self, "eval", scored)
        object.__setattr__(self, "also_exclude", unscored)
        for sources in (self.streams, self.eval, self.also_exclude):
            for name, count in Counter(source.name.casefold() for source in sources).items():
                if count > 1:
                    raise ValueError(f"the name {name!r} is used {count} times; rename one")

    @property
    def known_languages(self) -> LanguageTable:
        """The built-in languages and those in `languages`."""
        return merge_built_in_languages(self.languages)

    def require_known_languages(self) -> None:
        """Raise `ValueError` for an unknown language or group. `also_exclude` is exempt."""
        known = [*self.known_languages, NON_SPEECH]
        for source in (*self.streams, *self.eval):
            validate_choice("language", source.language, known)
        for group in self.mixture.shares:
            validate_choice("group", group, [*known, CODE_MIXED])

    @property
    def has_native_labels(self) -> bool:
        """Whether rows need native-script labels. `Recipe` derives this from the model's parts."""
        return False

    def add_exclusions(self, sources: Iterable[Source]) -> Self:
        """Return a copy that also excludes the `sources` with a stream's corpus or language."""
        corpora = {stream.corpus for stream in self.streams}
        languages = {stream.language for stream in self.streams}
        related = [s for s in sources if s.corpus in corpora or s.language in languages]
        by_name = {source.name: source for source in (*self.also_exclude, *related)}
        return replace(self, also_exclude=tuple(by_name.values()))
