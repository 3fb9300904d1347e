"""The models that write the labels: a Triveni package or a baseline, loaded on each worker."""

import itertools
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from triveni.errors import InputError
from triveni.jobs.evaluation.baselines import PINNED_BASELINES, BaselineSystem, resolve_baseline
from triveni.jobs.evaluation.systems import load_recogniser, resolve_local_directory
from triveni.model.decoding.language_model import ARPA_FILE
from triveni.model.decoding.settings import LM, Decoding
from triveni.model.package.package import CONFIG_FILE, Package
from triveni.model.package.resolution import HUB_ID_PATTERN, download_hub_file, resolve_model
from triveni.model.settings import Compute, ModelPart
from triveni.pipeline.batch import Samples
from triveni.pipeline.text.scripts import LANGUAGES, LanguageTable
from triveni.storage.store import compute_sha256, compute_short_digest


class Hypothesis(NamedTuple):
    """A teacher's output for one clip."""

    text: str | None
    """None if the teacher does not support the clip."""
    language: str | None
    confidence: float | None


LabelClipsFn = Callable[[Iterable[tuple[Samples, str | None]]], Iterator[Hypothesis]]
"""Lazily maps clips, each with its language code or None, to their hypotheses in order."""


class Teacher(Protocol):
    """A picklable description of a model."""

    @property
    def name(self) -> str:
        """The name in the report and in `label.json`."""

    @property
    def fingerprint(self) -> str:
        """A digest of the weights and decoding options, which must not change on resume."""

    @property
    def languages(self) -> LanguageTable:
        """The languages that it may be given."""

    @property
    def detects_language(self) -> bool:
        """Whether it accepts a clip without a language."""

    @property
    def writes_native_script(self) -> bool:
        """Whether it writes English words in the script of the surrounding language."""

    def load_labeller(
        self, language: str | None, compute: Compute, *, allow_compilation: bool
    ) -> LabelClipsFn:
        """Load the model in this process. `language` is set if every clip will have it."""


@dataclass(frozen=True, kw_only=True)
class TriveniTeacher:
    """A `Teacher` for a Triveni package. Clips share forward passes, as in `transcribe`."""

    name: str
    model: str
    tower: str | None
    decoding: Decoding
    fingerprint: str
    languages: LanguageTable
    writes_native_script: bool
    detects_language: bool = True

    @classmethod
    def from_model(cls, model: str, decoding: Decoding, tower: str | None) -> "TriveniTeacher":
        """Describe a run, a package or a Hub id."""
        package = Package.from_directory(resolve_model(model))
        has_lm = ARPA_FILE in package.extra_files
        decoding = decoding.resolve_search(has_package_lm=has_lm)
        if decoding.decode == LM and not has_lm:
            raise InputError(f"{model} has no language model. Use --decode beam, or `triveni lm`.")
        lm_files = sorted(package.extra_files.items()) if decoding.decode == LM else []
        digests = [compute_sha256(data) for data in (package.weights, *(d for _, d in lm_files))]
        return cls(
            name=Path(model).resolve().name if Path(model).is_dir() else model,
            model=resolve_local_directory(model),
            tower=tower and resolve_local_directory(tower),
            decoding=decoding,
            fingerprint=compute_short_digest([digests, decoding.decode, decoding.hotwords]),
            languages=package.language_table,
            writes_native_script=ModelPart.NATIVE in package.settings.parts,
        )

    def load_labeller(
        self, language: str | None, compute: Compute, *, allow_compilation: bool
    ) -> LabelClipsFn:
        if self.from_model(self.model, self.decoding, self.tower).fingerprint != self.fingerprint:
            raise InputError(
                f"{self.model} changed after the job started. Label with a copy of it."
            )
        recogniser = load_recogniser(self.model, self.tower, compute, allow_compilation)
        recogniser = recogniser.with_decoding(replace(self.decoding, language=language))

        def label_clips(clips: Iterable[tuple[Samples, str | None]]) -> Iterator[Hypothesis]:
            for_audio, for_decodings = itertools.tee(clips)
            recordings = (samples for samples, _ in for_audio)
            decodings = (replace(self.decoding, language=code) for _, code in for_decodings)
            for result in recogniser.transcribe_each(recordings, decodings=decodings):
                if isinstance(result, InputError):
                    raise result
                confidences = [max(word.confidence, sys.float_info.min) for word in result.words]
                confidence = statistics.geometric_mean(confidences) if confidences else 0.0
                yield Hypothesis(result.text, result.language, confidence)

        return label_clips


@dataclass(frozen=True)
class BaselineTeacher:
    """A `Teacher` for a baseline of `triveni evaluate`. It transcribes one clip at a time."""

    system: BaselineSystem
    detects_language = False
    writes_native_script = False

    @property
    def name(self) -> str:
        return self.system.name

    @property
    def fingerprint(self) -> str:
        system = self.system
        return compute_short_digest([system.kind, system.revision or [system.name, system.source]])

    @property
    def languages(self) -> LanguageTable:
        return LANGUAGES

    def load_labeller(
        self, language: str | None, compute: Compute, *, allow_compilation: bool
    ) -> LabelClipsFn:
        transcribe = self.system.load_clip_transcriber(compute)
        # A model's support depends only on the language, so an empty clip tests it.
        if (
            language
            and self.system.kind != "function"
            and transcribe(np.zeros(0, np.int16), language)[0] is None
        ):
            raise InputError(
                f"The baseline {self.name} does not support the language {language!r}."
            )

        def label_clips(clips: Iterable[tuple[Samples, str | None]]) -> Iterator[Hypothesis]:
            for samples, code in clips:
                text, confidence = transcribe(samples, code)
                yield Hypothesis(text, code, confidence)

        return label_clips


def resolve_teacher(
    model: str, decoding: Decoding, tower: str | None, *, trust_remote_code: bool
) -> Teacher:
    """Parse `--model`, which is anything that `transcribe --model` or `--baseline` accepts."""
    if not _is_baseline(model):
        return TriveniTeacher.from_model(model, decoding, tower)
    if decoding != Decoding() or tower:
        raise InputError(
            f"--decode, --hotwords and --tower have no effect on the baseline {model}."
        )
    return BaselineTeacher(resolve_baseline(model, trust_remote_code=trust_remote_code))


def _is_baseline(model: str) -> bool:
    """A Transformers model and a package both have a config.json, but with different keys."""
    if model in PINNED_BASELINES or model.rpartition(":")[0].endswith(".py"):
        return True
    repo, _, revision = model.partition("@")
    config_file = Path(model, CONFIG_FILE)
    is_local = repo.startswith("runs/") or Path(repo).parent.is_dir()
    if HUB_ID_PATTERN.fullmatch(repo) and not is_local:
        config_file = download_hub_file(repo, CONFIG_FILE, revision or None)
    return config_file.is_file() and b'"tower_fingerprint"' not in config_file.read_bytes()
