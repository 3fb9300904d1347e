"""Picklable descriptions of the evaluated systems, which are loaded on the Ray workers."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from triveni import __version__
from triveni.errors import InputError, format_suggestion
from triveni.jobs.runtime.tower_download import download_tower
from triveni.memory import suspend_gc_for_imports
from triveni.model.decoding.language_model import ARPA_FILE
from triveni.model.decoding.settings import GREEDY, LM, Decoding
from triveni.model.package.package import Package
from triveni.model.package.resolution import resolve_model
from triveni.model.settings import Compute, ModelPart, ReaderSettings, TowerSource
from triveni.pipeline.batch import Samples
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.storage.store import compute_sha256, format_for_digest

if TYPE_CHECKING:
    from triveni.model.inference.recogniser import Recogniser

LANGUAGE_MODES = ("automatic", "given", "unconstrained")
MODE_AUTOMATIC, MODE_GIVEN, MODE_UNCONSTRAINED = LANGUAGE_MODES


class SystemOutput(NamedTuple):
    """A system's hypothesis for one clip."""

    text: str | None
    """None if the system does not support the clip."""
    language: str | None = None
    """The detected language code, if any."""


TranscribeBatchFn = Callable[[Sequence[Samples], str], list[list[SystemOutput]]]
"""Maps clips and their set's language to outputs, indexed by variant and then by clip."""


class AsrSystem(Protocol):
    """An evaluated system, which has one or more variants."""

    @property
    def variants(self) -> dict[str, str]:
        """By variant name, a fingerprint of everything that determines the variant's outputs."""

    def load_transcriber(self, compute: Compute, *, allow_compilation: bool) -> TranscribeBatchFn:
        """Load the model in this process, and return its batch function."""


@dataclass(frozen=True, kw_only=True)
class TriveniSystem:
    """An `AsrSystem` for a Triveni package. Its variants share one forward pass."""

    model: str
    tower: str | None
    variants: dict[str, str]
    searches: tuple[tuple[str, str], ...]
    """The decoding method and the language mode of each variant."""
    tower_to_await: TowerSource | None = None
    """A tower to download before loading, with retries through Hub outages."""

    @classmethod
    def from_model(
        cls,
        model: str,
        name: str,
        modes: Sequence[str] = LANGUAGE_MODES,
        *,
        compute: Compute,
        decode: str | None = None,
        second_decode: str | None = None,
        tower: str | None = None,
    ) -> Self:
        """Describe a run, package or Hub id as the system `name`, with one variant per mode.

        `second_decode` adds a variant in automatic mode with that method. If `decode` defaults to
        the package's language model, that variant is greedy.
        """
        if unknown := [mode for mode in modes if mode not in LANGUAGE_MODES]:
            suggestion = format_suggestion(unknown[0], LANGUAGE_MODES)
            raise InputError(f"There is no mode {unknown[0]!r}. {suggestion}")
        package = Package.from_directory(resolve_model(model))
        if not decode and ARPA_FILE in package.extra_files:
            decode, second_decode = LM, GREEDY
        decode = decode or GREEDY
        Decoding(decode=decode)  # Reject an unknown method before Ray starts.
        searches = {name + f" ({m})" * (m != MODE_AUTOMATIC): (decode, m) for m in modes}
        if second_decode:
            searches[f"{name} ({second_decode})"] = second_decode, MODE_AUTOMATIC
        fingerprints = {m: _compute_fingerprint(package, m, compute) for m, _ in searches.values()}
        return cls(
            model=resolve_local_directory(model),
            tower=tower and resolve_local_directory(tower),
            variants={key: f"{fingerprints[m]} {mode}" for key, (m, mode) in searches.items()},
            searches=tuple(searches.values()),
        )

    def load_transcriber(self, compute: Compute, *, allow_compilation: bool) -> TranscribeBatchFn:
        """Load the `Recogniser` and return its batch function."""
        if self.tower_to_await:
            download_tower(self.tower_to_await)
        recogniser = load_recogniser(self.model, self.tower, compute, allow_compilation)

        def transcribe_batch(clips: Sequence[Samples], language: str) -> list[list[SystemOutput]]:
            hint = language if language in recogniser.languages else None
            decodings = [
                Decoding(
                    decode=method,
                    language=hint if mode == MODE_GIVEN else None,
                    script_rules=mode != MODE_UNCONSTRAINED,
                )
                for method, mode in self.searches
            ]
            results = recogniser.transcribe_with_decodings(clips, decodings)
            is_unknown = not (hint or language == NON_SPEECH or "+" in language)
            return [
                [
                    SystemOutput(None if is_unknown else transcript.text)
                    if mode == MODE_GIVEN
                    else SystemOutput(transcript.text, transcript.language)
                    for transcript in transcripts
                ]
                for (_, mode), transcripts in zip(self.searches, results, strict=True)
            ]

        return transcribe_batch


def resolve_local_directory(name: str) -> str:
    """Make a directory's path absolute, for workers. A Hub id or URL is returned unchanged."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name


def load_recogniser(
    model: str, tower: str | None, compute: Compute, allow_compilation: bool
) -> "Recogniser":
    """Load a model that is compiled now or never, so that no output depends on earlier inputs."""
    with suspend_gc_for_imports():
        from triveni.model.inference.recogniser import Recogniser

    compute = compute if allow_compilation else dataclasses.replace(compute, compile=False)
    recogniser = Recogniser.load(model, compute=compute, tower=tower)
    if recogniser.allow_compilation and not recogniser.network.backend.compile:
        recogniser.network.compile_modules()
    return recogniser


def _compute_fingerprint(package: Package, method: str, compute: Compute) -> str:
    files = package.weights, *(package.extra_files.values() if method == LM else ())
    fingerprint = f"{compute_sha256(b''.join(files))} {method} {compute.precision} {__version__}"
    if ModelPart.READER in package.settings.parts:  # The weights omit its attention context.
        reader = format_for_digest(package.settings.reader, {ReaderSettings: "ReaderSettings"})
        fingerprint += f" {package.settings.variant} {reader}"
    return fingerprint
