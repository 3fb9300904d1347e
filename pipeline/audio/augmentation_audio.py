"""Noise recordings and impulse responses, copied once into the run's `prep/` directory.

Training reads only the copy, so it needs no other node's disk, and a resumed run uses the same
audio even if the source directories have changed.
"""

import io
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

import av
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from triveni.errors import InputError
from triveni.pipeline.audio import AudioDecodeError, libav
from triveni.pipeline.augment_settings import (
    MAX_IMPULSE_RESPONSE_SECONDS,
    MAX_SOUND_FILES,
    MIN_NOISE_SECONDS,
    AugmentSettings,
)
from triveni.pipeline.batch import SAMPLE_RATE, EffectKind, Samples
from triveni.plural import format_count
from triveni.seeding import derive_rng
from triveni.storage.filesystems import expand_home
from triveni.storage.store import MANIFEST_FILENAME, Store, compute_sha256

BUNDLE_FORMAT_VERSION = 1
MAX_NOISE_SECONDS = 1800
AUDIO_SUFFIXES = (
    ".3gp .aac .aif .aifc .aiff .amr .ape .au .caf .flac .m4a .mka .mkv .mov .mp2 .mp3 .mp4 "
    ".oga .ogg .opus .sph .w64 .wav .wave .webm .wma .wv"
)

_PRE_PEAK_SAMPLES = SAMPLE_RATE // 1000
_MAX_PEAK_DELAY_S = 10

AudioFilePath = Path | zipfile.Path
FetchArchivesFn = Callable[[Sequence[str]], Mapping[str, str]]
"""Maps each configured directory that names a published dataset to the path of its zip file."""


class AugmentationAudio(NamedTuple):
    """Noise recordings and impulse responses, each peak-normalized to int16 full scale."""

    noises: Sequence[Samples] = ()
    impulses: Sequence[Samples] = ()


def copy_augmentation_audio(
    settings: AugmentSettings,
    seed: int,
    prep_store: Store,
    fetch_archives: FetchArchivesFn = lambda _: {},
) -> list[str]:
    """Copy a seeded sample of the configured audio into `prep_store`, unless it is already there.

    Returns:
        One log message for each kind of audio that was copied.
    """
    noise_paths, impulse_paths = get_active_directories(settings)
    bundle = _get_bundle_store(prep_store)
    if not (noise_paths or impulse_paths) or (bundle / MANIFEST_FILENAME).exists():
        return []
    archives = fetch_archives([*noise_paths, *impulse_paths])
    noise_files, noise_count = _sample_files(noise_paths, archives, "noise_folders", seed)
    impulse_files, impulse_count = _sample_files(impulse_paths, archives, "impulse_folders", seed)
    audio = AugmentationAudio(
        [_load_noise(file, MAX_NOISE_SECONDS / len(noise_files)) for file in noise_files],
        [_load_impulse_response(file) for file in impulse_files],
    )
    files = {
        f"{kind}.safetensors": safetensors.numpy.save({str(i): c for i, c in enumerate(clips)})
        for kind, clips in audio._asdict().items()
    }
    bundle.write_bundle(files, BUNDLE_FORMAT_VERSION)
    minutes = sum(map(len, audio.noises)) / SAMPLE_RATE / 60
    lines = {
        f"Copied {minutes:.1f} minutes of noise from {len(noise_files)}": noise_count,
        f"Copied impulse responses from {len(impulse_files)}": impulse_count,
    }
    return [f"{line} of {format_count(total, 'file')}." for line, total in lines.items() if total]


def load_augmentation_audio(settings: AugmentSettings, prep_store: Store) -> AugmentationAudio:
    """Load the audio that `copy_augmentation_audio` stored, and verify its checksums."""
    if not any(get_active_directories(settings)):
        return AugmentationAudio()
    files = _get_bundle_store(prep_store).read_bundle(BUNDLE_FORMAT_VERSION)
    names = (f"{kind}.safetensors" for kind in AugmentationAudio._fields)
    kinds = (safetensors.numpy.load(files[name]) for name in names)
    return AugmentationAudio(*([clips[str(i)] for i in range(len(clips))] for clips in kinds))


def compute_bundle_digests(prep_store: Store) -> dict[str, str]:
    """Return the copy's digest, by which a checkpoint detects a copy rebuilt from other files."""
    manifest = _get_bundle_store(prep_store) / MANIFEST_FILENAME
    name = "the copy of augment.noise_folders and augment.impulse_folders"
    return {name: compute_sha256(manifest.read_bytes())} if manifest.exists() else {}


def _get_bundle_store(prep_store: Store) -> Store:
    return prep_store / "sounds"


def get_active_directories(settings: AugmentSettings) -> tuple[Sequence[str], Sequence[str]]:
    """Return the noise and impulse response directories that an enabled effect uses."""
    noise_effects = EffectKind.NOISE, EffectKind.BABBLE, EffectKind.REVERB_NOISE
    reverberates = settings.has_enabled_effect(EffectKind.REVERB, EffectKind.REVERB_NOISE)
    return (
        settings.noise_folders if settings.has_enabled_effect(*noise_effects) else (),
        settings.impulse_folders if reverberates else (),
    )


def _sample_files(
    directories: Sequence[str], archives: Mapping[str, str], setting: str, seed: int
) -> tuple[list[AudioFilePath], int]:
    """Return a seeded sample of the audio files, and the total file count."""
    files: list[AudioFilePath] = []
    for directory in directories:
        if directory in archives:
            archive = zipfile.ZipFile(io.BytesIO(Store(archives[directory]).read_bytes()))
            archive.filename = archives[directory]
            files += zipfile.Path(archive).iterdir()
            continue
        if not (path := expand_home(directory)).is_dir():
            raise InputError(
                f"augment.{setting} names {directory}, which is not a directory on the node that "
                "prepares the run. Check the path."
            )
        if not (audio_files := sorted(_find_audio_files(path))):
            raise InputError(
                f"augment.{setting} names {directory}, which contains no audio file. "
                f"Add files that end in one of: {AUDIO_SUFFIXES}"
            )
        files += audio_files
    indices = derive_rng(seed, setting).permutation(len(files))[:MAX_SOUND_FILES]
    return [files[index] for index in sorted(indices)], len(files)


def _find_audio_files(directory: Path) -> Iterator[Path]:
    def raise_listing_error(error: OSError) -> NoReturn:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.")

    suffixes = tuple(AUDIO_SUFFIXES.split())
    for parent, subdirectories, names in os.walk(
        directory, onerror=raise_listing_error, followlinks=True
    ):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        for name in names:
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield Path(parent, name)


def _load_noise(file: AudioFilePath, max_duration_s: float) -> Samples:
    waveform = _read_loudest_channel(file, max_duration_s)
    if len(waveform) < MIN_NOISE_SECONDS * SAMPLE_RATE:
        raise _create_file_error(file, f"it lasts less than {MIN_NOISE_SECONDS} s")
    return _normalize_peak(waveform - waveform.mean(), file)


def _load_impulse_response(file: AudioFilePath) -> Samples:
    """Trim to just before the peak, because a delay would shift speech out of its utterance."""
    waveform = _read_loudest_channel(file, _MAX_PEAK_DELAY_S + MAX_IMPULSE_RESPONSE_SECONDS)
    start = max(int(np.abs(waveform).argmax()) - _PRE_PEAK_SAMPLES, 0)
    stop = start + round(MAX_IMPULSE_RESPONSE_SECONDS * SAMPLE_RATE)
    return _normalize_peak(waveform[start:stop], file)


def _read_loudest_channel(file: AudioFilePath, max_duration_s: float) -> NDArray[np.float32]:
    """Decode the start of the loudest channel. Averaging microphones would be a comb filter.

    Unlike `load_audio`, this stops early in a long file and keeps a quiet tail's float precision.
    """
    max_samples, blocks, sample_count = round(max_duration_s * SAMPLE_RATE), [], 0
    resampler = av.AudioResampler(format="fltp", rate=SAMPLE_RATE)
    try:
        with file.open("rb") as data, libav.open_container(data) as container:
            for frame in container.decode(audio=0):
                for block in resampler.resample(frame):
                    blocks.append(block.to_ndarray())
                    sample_count += block.samples
                if sample_count >= max_samples:
                    break
            blocks += [block.to_ndarray() for block in resampler.resample(None)]
    except MemoryError:  # PyAV's MemoryError is also an FFmpegError.
        raise
    except (OSError, ValueError, av.FFmpegError, AudioDecodeError) as error:
        raise _create_file_error(file, getattr(error, "strerror", None) or str(error)) from None
    if not blocks:
        raise _create_file_error(file, "it contains no samples")
    channels = np.concatenate(blocks, axis=1, dtype=np.float32)[:, :max_samples]
    if not np.isfinite(channels).all():
        raise _create_file_error(file, "it has NaN or infinite samples")
    return max(channels, key=lambda channel: float(np.dot(channel, channel)))


def _normalize_peak(waveform: NDArray[np.floating], file: AudioFilePath) -> Samples:
    if not (peak := np.abs(waveform).max()):
        raise _create_file_error(file, f"its first {len(waveform) / SAMPLE_RATE:.1f} s are silent")
    return np.rint(waveform / peak * np.iinfo(np.int16).max).astype(np.int16)


def _create_file_error(file: AudioFilePath, cause: str) -> InputError:
    return InputError(f"Cannot augment with {file}: {cause}. Replace or remove the file.")
