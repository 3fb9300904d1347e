"""Decode, filter and augment a block of rows. Dropping a row never depends on the other rows."""

from collections.abc import Buffer, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from triveni.pipeline import audio
from triveni.pipeline.audio import codecs, legacy
from triveni.pipeline.augment_settings import (
    AugmentSettings,
    CodecSpec,
    sample_codec,
    sample_effect,
)
from triveni.pipeline.batch import (
    SAMPLE_RATE,
    DecodedClip,
    Effect,
    Samples,
    Utterance,
    count_frames,
)
from triveni.pipeline.settings import DataSettings, Source, StreamSource
from triveni.pipeline.shards.cache import RangeCache
from triveni.pipeline.shards.rows import DecodedRow, DroppedRow, EncodedRow, RowAddress
from triveni.pipeline.shards.shard_reader import ShardReader
from triveni.seeding import derive_rng

UNREADABLE_DROP_REASONS = ("no_audio", "undecodable")
_NO_SAMPLES: Samples = np.zeros(0, np.int16)


def compute_audio_id(samples: Samples) -> str:
    """Hash decoded samples, to detect held-out audio in the training data."""
    return xxh3_128(samples.data).hexdigest()


def decode_row(
    address: RowAddress,
    data: Buffer | None,
    source: Source,
    cache: RangeCache,
    max_seconds: float,
    decoder_version: int = audio.DECODER_VERSION,
) -> tuple[Samples, Buffer, str]:
    """Decode a row's audio. If remote bytes fail to decode, download them once more.

    Returns:
        The samples, the encoded bytes that they came from, and a drop reason. The reason is empty
        on success, and the other two are empty on failure.
    """
    for may_refetch in (address.shard.is_remote, False):
        if not data:
            return _NO_SAMPLES, b"", "no_audio"
        try:
            decode = legacy.select_decoder(decoder_version, strict=may_refetch)
            return decode(data, max_seconds=max_seconds), data, ""
        except audio.AudioTooLongError:
            return _NO_SAMPLES, b"", "too_long"
        except audio.AudioDecodeError:
            if not may_refetch:
                break
        except MemoryError as error:
            error.add_note(f"It happened while decoding {address}.")
            raise
        # A byte range has no checksum, so it may have been corrupted in transit.
        with ShardReader(address.shard, cache, source.sample_rate) as reader:
            indices, column = [address.index_in_group], source.columns.audio
            [data] = reader.read_audio(address.row_group, indices, column, refresh=True)
    return _NO_SAMPLES, b"", "undecodable"


@dataclass(frozen=True)
class BlockDecoder:
    """A picklable callable that decodes blocks, applies codecs and samples each row's effect."""

    data_settings: DataSettings
    held_out_audio_ids: NDArray[np.bytes_]
    """Sorted. Unlike a set, an array reaches each decode task through shared memory, uncopied."""
    cache: RangeCache
    augment_settings: AugmentSettings = field(default_factory=AugmentSettings)
    seed: int = 0
    decoder_version: int = audio.DECODER_VERSION
    """The version that the run was prepared with, so that a resume gives identical samples."""

    def __call__(
        self, source: StreamSource, block: Sequence[EncodedRow | DroppedRow]
    ) -> tuple[list[DecodedRow | DroppedRow], list[DecodedClip]]:
        """Return one result per row of `block`, and the clips of the kept rows."""
        rows: list[DecodedRow | DroppedRow] = []
        utterances: list[Utterance] = []
        decoded, row_codecs = [], []
        for row in block:
            if isinstance(row, DroppedRow):
                rows.append(row)
                continue
            address, max_seconds = row.address, self.data_settings.max_seconds
            samples, data, reason = decode_row(
                address, row.audio_bytes, source, self.cache, max_seconds, self.decoder_version
            )
            if reason := reason or self._get_drop_reason(row, samples):
                rows.append(DroppedRow(address.shard.name, address.index_in_shard, reason))
                continue
            effect, codec = self._sample_augmentation(source.name, row, len(samples))
            length = effect.count_output_samples(len(samples)) if effect else len(samples)
            digest = _compute_row_digest(source.name, row, data, effect, codec)
            rows.append(DecodedRow(len(utterances), length, digest))
            utterances.append(Utterance(length, row.labels, effect))
            decoded.append(samples)
            row_codecs.append(codec)
        if any(row_codecs):
            decoded = codecs.apply_codecs(decoded, row_codecs)
        return rows, list(map(DecodedClip, utterances, decoded))

    def _get_drop_reason(self, row: EncodedRow, samples: Samples) -> str:
        if reason := self.data_settings.get_duration_drop_reason(len(samples) / SAMPLE_RATE):
            return reason
        if row.labels.min_frames > count_frames(len(samples)):
            return "too_many_labels"
        audio_id = compute_audio_id(samples).encode()
        nearest = self.held_out_audio_ids[self.held_out_audio_ids.searchsorted(audio_id) :][:1]
        return "held_out_audio" if audio_id in nearest.tolist() else ""

    def _sample_augmentation(
        self, stream: str, row: EncodedRow, length: int
    ) -> tuple[Effect | None, CodecSpec | None]:
        """Sample an effect and a codec. Omit an effect that makes the length invalid.

        The length must be enough for the labels, and at most one pack.
        """
        effect, codec, key = None, None, (stream, row.epoch, str(row.address))
        if self.augment_settings.probability:
            effect = sample_effect(self.augment_settings, derive_rng(self.seed, "effect", *key))
        if self.augment_settings.codec_probability:
            codec = sample_codec(self.augment_settings, derive_rng(self.seed, "codec", *key))
        if effect:
            frames = count_frames(effect.count_output_samples(length))
            if not row.labels.min_frames <= frames <= self.data_settings.pack_frames:
                effect = None
        return effect, codec


def _compute_row_digest(
    stream: str, row: EncodedRow, data: Buffer, effect: Effect | None, codec: CodecSpec | None
) -> bytes:
    labels = row.labels
    fields: list[object] = [stream, str(row.address), labels.pieces, labels.phones]
    fields += [labels.language_index, labels.language_runs]
    if labels.native_pieces is not None:
        fields += [labels.native_pieces, labels.is_native_only]
    if effect:
        fields += [str(effect.kind), effect.seed, effect.snr_db, effect.speed_percent]
    if codec:
        fields += codec
    digest = xxh3_128(repr(tuple(fields)).encode())
    digest.update(data)
    return digest.digest()
