"""The file format of a trained model: head weights, tokenizers and a reference to the tower."""

import dataclasses
import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from triveni.errors import InputError
from triveni.model.settings import LoraSettings, ModelSettings, ReaderSettings, TowerSource
from triveni.pipeline.text.added_languages import merge_built_in_languages
from triveni.pipeline.text.scripts import Language, LanguageTable
from triveni.storage.filesystems import expand_home
from triveni.storage.store import (
    MANIFEST_FILENAME,
    ChecksumError,
    Store,
    parse_bundle_manifest,
    to_json_bytes,
)

PACKAGE_FORMAT_VERSION = 4
CONFIG_FILE, HEADS_FILE, TOWER_FILE = "config.json", "model.safetensors", "tower.safetensors"
MODEL_CARD_FILE = "README.md"
"""Excluded from the manifest, so that the model's owner can edit it."""

_OPTIONAL_FILE_PATTERN = re.compile(rf"(lm|tokenizers)/.+|{re.escape(TOWER_FILE)}")
_SAFE_NAME_PATTERN = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")


@dataclass(frozen=True, kw_only=True)
class Package:
    """The contents of a package, in memory."""

    settings: ModelSettings
    tower_fingerprint: str
    languages: tuple[str, ...]
    added_languages: LanguageTable = field(default_factory=dict)
    """The definitions of the `languages` that are not built in."""
    tokenizers: Mapping[str, bytes]
    weights: bytes
    """The `state_dict` of the heads, serialized as safetensors."""
    step: int
    extra_files: Mapping[str, bytes] = field(default_factory=dict)
    """Additional files by name, such as a language model."""
    tower: bytes | None = field(default=None, repr=False)
    """The serialized compact tower, if the package was exported for offline use."""

    @property
    def language_table(self) -> LanguageTable:
        """The definitions of `languages`, in the same order."""
        table = merge_built_in_languages(self.added_languages)
        return {code: table[code] for code in self.languages}

    def to_files(self) -> dict[str, bytes]:
        """Serialize the package to file contents by relative path, without the manifest."""
        config = {
            "model": dataclasses.asdict(self.settings),
            "tower_fingerprint": self.tower_fingerprint,
            "languages": self.languages,
            "scripts": list(self.tokenizers),
            "step": self.step,
        }
        if added := self.added_languages:
            config["added_languages"] = {code: vars(language) for code, language in added.items()}
        tokenizers = {f"tokenizers/{name}.model": data for name, data in self.tokenizers.items()}
        core = {CONFIG_FILE: to_json_bytes(config), HEADS_FILE: self.weights}
        tower = {TOWER_FILE: self.tower} if self.tower else {}
        return {**core, **tokenizers, **self.extra_files, **tower}

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        """Deserialize the result of `to_files`."""
        config = json.loads(files[CONFIG_FILE])
        model, added = config["model"], dict(config.get("added_languages", {}))
        tower, reader = TowerSource(**model["tower"]), ReaderSettings(**model.get("reader", {}))
        lora = LoraSettings(**model.get("lora", {}))
        return cls(
            settings=ModelSettings(**model | {"tower": tower, "reader": reader, "lora": lora}),
            tower_fingerprint=config["tower_fingerprint"],
            languages=tuple(config["languages"]),
            added_languages={code: Language(**language) for code, language in added.items()},
            tokenizers={name: files[f"tokenizers/{name}.model"] for name in config["scripts"]},
            weights=files[HEADS_FILE],
            step=config["step"],
            extra_files={name: data for name, data in files.items() if name.startswith("lm/")},
            tower=files.get(TOWER_FILE),
        )

    def save_to_directory(self, directory: Store) -> None:
        """Write the files and their manifest, refusing links that lead out of `directory`."""
        files = self.to_files()
        if outside := [name for name in files if not _is_inside_directory(directory, name)]:
            path = directory / outside[0]
            raise InputError(f"{path} resolves outside {directory}. Remove the symbolic link.")
        directory.write_bundle(files, PACKAGE_FORMAT_VERSION)

    @classmethod
    def from_directory(cls, directory: Store) -> Self:
        """Read and verify the package in `directory`, or in its `package` subdirectory.

        Raises:
            InputError: There is no package, or it is corrupt.
        """
        candidates = (directory, directory / "package")
        source = next((path for path in candidates if (path / MANIFEST_FILENAME).exists()), None)
        if not source:
            raise InputError(f"{directory} contains no model. Pass a package or a finished run.")
        try:
            read_package_checksums(source)
            files = source.read_bundle(PACKAGE_FORMAT_VERSION)
        except (ChecksumError, OSError) as error:
            raise InputError(f"{error}. Copy the package again.") from None
        try:
            return cls.from_files(files)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{source} is not a Triveni package ({error!r}).") from None


def read_package_checksums(
    directory: Store, format_version: int = PACKAGE_FORMAT_VERSION
) -> dict[str, str]:
    """Return the SHA-256 of each file by name, from a manifest that may be untrusted.

    Raises:
        ChecksumError: The manifest is missing or invalid, or names a file outside `directory`.
    """
    if not (manifest := directory / MANIFEST_FILENAME).exists():
        raise ChecksumError(f"{manifest} is missing")
    checksums = parse_bundle_manifest(directory, manifest.read_bytes(), format_version)
    if outside := [name for name in checksums if not _is_inside_directory(directory, name)]:
        raise ChecksumError(f"{manifest} names files outside its directory: {outside}")
    return checksums


def find_stale_files(previous_files: Iterable[str], current_files: Collection[str]) -> list[str]:
    """Return the optional package files that an update removes. Unrelated files are excluded."""
    optional_files = filter(_OPTIONAL_FILE_PATTERN.fullmatch, previous_files)
    return [name for name in optional_files if name not in current_files]


def _is_inside_directory(directory: Store, name: str) -> bool:
    """The file itself may be a symlink, as in the Hub cache, since its checksum is verified."""
    root = expand_home(directory.url).resolve()
    is_safe = _SAFE_NAME_PATTERN.fullmatch(name) is not None
    return is_safe and (root / name).parent.resolve().is_relative_to(root)
