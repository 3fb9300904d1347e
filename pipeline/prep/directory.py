"""A run's `prep/` directory: everything that training and scoring need except the shards' audio."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from triveni.pipeline.prep.exclusion import Exclusion
from triveni.pipeline.prep.row_statistics import RowStatistics
from triveni.pipeline.prep.source_inspection import SourceInventory
from triveni.pipeline.prep.split_keys import add_normalized_keys
from triveni.pipeline.prep.task_cache import TaskCache
from triveni.pipeline.settings import LOANWORDS_APPLY, Source
from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.source_errors import SourceEntry
from triveni.pipeline.text.scripts import Language
from triveni.storage.store import Store, check_format_version, compute_sha256, to_json_bytes

PREP_FORMAT_VERSION = 3


@dataclass(frozen=True)
class Basis:
    """Digests of the inputs that the directory was prepared from."""

    digest: str
    inherited: str = ""
    """The digest of the parent's exclusion list, which the parent's `digest` does not determine."""
    content: str = ""
    """A digest of the shards' content ids, where `digest` covers their legacy ids. Empty in
    format 1."""


@dataclass(frozen=True)
class Inventory:
    """The shards that match each source's patterns, by recipe list name and source name."""

    sources: dict[str, dict[str, SourceInventory]]

    def get_bytes_per_second(self, entry: SourceEntry) -> float:
        """Return the source's measured encoded size per second of audio."""
        return self.sources[entry.list_name][entry.source.name].bytes_per_second


@dataclass(frozen=True)
class Lexicon:
    """By language code, a mapping from native-script loanwords to their Latin spelling."""

    languages: dict[str, dict[str, str]]

    def get_spellings(self, source: Source) -> dict[str, str]:
        """Return the rewrites for `source`, which are empty unless it sets `loanwords: apply`."""
        is_enabled = source.loanwords == LOANWORDS_APPLY
        return self.languages.get(source.language, {}) if is_enabled else {}


@dataclass(frozen=True)
class ClipSet:
    """The file names and clip counts of a dev or evaluation set."""

    files: list[str]
    clips: int
    unreadable: int
    unknown_speaker_clips: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The result of preparation. Its presence marks the directory as complete."""

    format: int = PREP_FORMAT_VERSION
    languages: list[str]
    added: dict[str, Language] = field(default_factory=dict)
    """The definitions of the languages that are not built in."""
    scripts: list[str]
    streams: dict[str, RowStatistics]
    dev: ClipSet
    eval: dict[str, ClipSet]
    notes: list[str] = field(default_factory=list)
    decoder_version: int = 1


@dataclass(frozen=True)
class Pins:
    """The shards that the run reads, by source name."""

    streams: dict[str, list[Shard]]
    eval: dict[str, list[Shard]]
    also_exclude: dict[str, list[Shard]] = field(default_factory=dict)

    def get_shards(self, entry: SourceEntry) -> list[Shard]:
        """Return the pinned shards of one source."""
        shards: list[Shard] = getattr(self, entry.list_name)[entry.source.name]
        return shards


# These file names are part of the stored format.
_FILE_NAMES: dict[type, str] = {
    Basis: "basis.json",
    Exclusion: "exclusion.json",
    Inventory: "inventory.json",
    Lexicon: "lexicon.json",
    Pins: "pins.json",
    Summary: "summary.json",
}


@dataclass(frozen=True)
class PrepDirectory:
    """Typed access to the files in `prep/`."""

    store: Store

    @property
    def task_cache(self) -> TaskCache:
        return TaskCache(self.store / "tasks")

    def reset_if_stale(self, basis: Basis) -> None:
        """Empty the directory, unless its content was prepared from `basis`."""
        stored = self.load_record(Basis) if self.has_record(Basis) else None
        if stored and (stored.digest, stored.content) == (basis.digest, basis.content):
            if stored == basis:
                return
            # A pilot run receives the exclusion list of its child run.
            if self.has_record(Summary) and basis.inherited == self.compute_exclusion_digest():
                return
        self._get_file(Basis).remove_path()  # First, to invalidate a partly deleted directory.
        self.store.remove_path()
        self.save_record(basis)

    def get_rows_file(self, source: Source) -> Store:
        """Return the Parquet file of the rows selected for training."""
        return self.store / f"rows/{source.file_stem}.parquet"

    def get_dropped_rows_file(self, source: Source) -> Store:
        """Return the JSON Lines file of the dropped rows and their reasons."""
        return self.store / f"dropped/{source.file_stem}.jsonl"

    def get_clip_files(self, clip_set: ClipSet) -> list[Store]:
        """Return the Parquet files of `clip_set`."""
        return [self.store / "clips" / name for name in clip_set.files]

    def get_tokenizer_file(self, script: str) -> Store:
        """Return the SentencePiece model file of `script`."""
        return self.store / f"tokenizers/{script}.model"

    def read_tokenizers(self) -> dict[str, bytes]:
        """Return the serialized tokenizers by script, in vocabulary order."""
        scripts = self.load_record(Summary).scripts
        return {script: self.get_tokenizer_file(script).read_bytes() for script in scripts}

    def save_trained_keys(self, name: str, keys: Iterable[str]) -> None:
        """Store the split keys of the training rows of the stream `name`."""
        (self.store / f"trained/{name}.json").write_json(sorted(keys))

    def read_trained_keys(self) -> frozenset[str]:
        """Return the split keys of every row that this run or an ancestor may train on."""
        directory = self.store / "trained"
        names = (name for name in directory.list_children() if name.endswith(".json"))
        keys = (key for name in names for key in (directory / name).read_json())
        return frozenset(add_normalized_keys(keys))

    def save_record(self, record: Basis | Exclusion | Inventory | Lexicon | Pins | Summary) -> None:
        """Write `record` to the JSON file of its type."""
        self._get_file(type(record)).write_json(TypeAdapter(type(record)).dump_python(record))

    def has_record(self, record_type: type) -> bool:
        """Return whether the JSON file of `record_type` exists."""
        return self._get_file(record_type).exists()

    def load_record[Record](self, record_type: type[Record]) -> Record:
        """Read and validate the JSON file of `record_type`."""
        file = self._get_file(record_type)
        stored = file.read_json()
        check_format_version(file, stored.get("format", PREP_FORMAT_VERSION), PREP_FORMAT_VERSION)
        return TypeAdapter(record_type).validate_python(stored)

    def compute_exclusion_digest(self) -> str:
        """Return the SHA-256 digest of the stored exclusion list."""
        return compute_sha256(to_json_bytes(self.load_record(Exclusion).get_digest_fields()))

    def _get_file(self, record_type: type) -> Store:
        return self.store / _FILE_NAMES[record_type]
