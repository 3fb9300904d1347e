"""Resolve the `--encoder` values of `probe`, pinning each to a commit or a content digest."""

from dataclasses import dataclass
from pathlib import Path

from triveni.errors import InputError
from triveni.model.backend.device import Backend
from triveni.model.package.resolution import HUB_ID_PATTERN, download_hub_file
from triveni.model.probing.encoders import (
    EncodeFunction,
    build_tower_encoder,
    build_transformers_encoder,
)
from triveni.model.settings import TowerSource
from triveni.model.tower.weights import load_tower_weights
from triveni.storage.filesystems import expand_home
from triveni.storage.store import Store, compute_sha256, to_json_bytes

TOWER_ENCODER_NAME = "tower"


@dataclass(frozen=True)
class EncoderSpec:
    """A pinned encoder that has not been loaded."""

    name: str
    version: str
    """A commit, or a digest of its files."""
    source: TowerSource | str
    """The tower's source, a Hub repository id or a local directory."""

    def load_encoder(self, backend: Backend) -> EncodeFunction:
        """Load the weights, and return a function from clips to per-layer hidden states."""
        if isinstance(self.source, TowerSource):
            return build_tower_encoder(load_tower_weights(self.source), backend)
        revision = None if Path(self.source).is_dir() else self.version
        return build_transformers_encoder(self.source, revision, backend)


def resolve_encoder(name: str, tower: TowerSource) -> EncoderSpec:
    """Resolve `name`, which is "tower", a local directory or `repo[@revision]`."""
    if name == TOWER_ENCODER_NAME:
        return EncoderSpec(name, load_tower_weights(tower).compute_fingerprint(), tower)
    if (path := expand_home(name)).is_dir():
        store = Store(str(path.resolve()))
        checksums = {file: (store / file).compute_checksum() for file in store.list_file_sizes()}
        return EncoderSpec(name, compute_sha256(to_json_bytes(checksums)), store.url)
    repo, _, revision = name.partition("@")
    if not HUB_ID_PATTERN.fullmatch(repo):
        remedy = f"Give {TOWER_ENCODER_NAME}, a Hub id or a directory."
        raise InputError(f"Cannot use the encoder {name!r}. {remedy}")
    commit = download_hub_file(repo, "config.json", revision or None).parent.name
    return EncoderSpec(name, commit, repo)
