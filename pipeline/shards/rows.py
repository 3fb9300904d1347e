"""The records that represent a row between its shard and its pack."""

from collections.abc import Buffer
from typing import NamedTuple

from triveni.pipeline.shards.listing import Shard
from triveni.pipeline.text.labels import Labels


class RowAddress(NamedTuple):
    """The location of a row in a shard."""

    shard: Shard
    row_group: int
    index_in_group: int
    index_in_shard: int
    """The index that messages and the log of dropped rows show."""

    def __str__(self) -> str:
        return f"{self.shard.name}#{self.index_in_shard}"


class EncodedRow(NamedTuple):
    """A row with its labels, before its audio is decoded."""

    address: RowAddress
    labels: Labels
    audio_bytes: Buffer | None
    epoch: int = 0
    """The epoch of the row's stream. It seeds augmentation, which differs between epochs."""


class DroppedRow(NamedTuple):
    """A row that is excluded from training: its shard's name, its index and a reason code."""

    shard: str
    row: int
    reason: str


class DecodedRow(NamedTuple):
    """What the planner needs of a row. Its labels and samples go directly to the trainers."""

    clip_index: int
    """An index into the clips of the row's block."""
    num_samples: int
    """The length after speed perturbation, which is what the row occupies in a pack."""
    digest: bytes
    """A hash of the row's address, encoded audio, labels and sampled augmentation."""
