"""Baseline ASR systems: Transformers pipelines, IndicConformer, SraVaani and user functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

from triveni import __version__
from triveni.errors import InputError
from triveni.jobs.evaluation.confidence import ConfidenceTracker
from triveni.jobs.evaluation.systems import SystemOutput, TranscribeBatchFn
from triveni.model.package.resolution import HUB_ID_PATTERN, download_hub_file
from triveni.model.settings import Compute
from triveni.pipeline.batch import INT16_FULL_SCALE, SAMPLE_RATE, Samples, count_frames
from triveni.pipeline.text.scripts import ENGLISH, LANGUAGES, NON_SPEECH
from triveni.storage.store import Store, compute_sha256

WHISPER_WINDOW_SAMPLES = 30 * SAMPLE_RATE
PINNED_BASELINES = {
    "indicconformer": "ai4bharat/indic-conformer-600m-multilingual"
    "@2a77d305038dfc502fd9464e7d028b90381976cb",
    "sravaani": "ARTPARK-IISc/SraVaani-1.0@f5dd5358325a5208775b91dad98918e079ea2b27",
}

ScoredText = tuple[str | None, float | None]
"""A text, or None for an unsupported clip, and its confidence from 0 to 1, if there is one."""
TranscribeClipFn = Callable[[NDArray[np.float32], str | None], str | ScoredText | None]
"""Maps 16 kHz samples and an optional language code to text, or to None if it is unsupported."""


@dataclass(frozen=True, kw_only=True)
class BaselineSystem:
    """An `AsrSystem` for a third-party model or a user function, with a single variant."""

    kind: str
    """The key of its loader in `_LOADERS`."""
    name: str
    source: str
    """A Hub repository id, a local directory, or the source code that defines the function."""
    revision: str | None = None
    """A commit hash, or the digest of a local directory."""
    trust_remote_code: bool = False

    @property
    def variants(self) -> dict[str, str]:
        parts = self.kind, self.name, self.source, self.revision, __version__
        return {self.name: compute_sha256(repr(parts).encode())}

    def load_transcriber(self, compute: Compute, *, allow_compilation: bool) -> TranscribeBatchFn:
        """Load the model and return its batch function. Baselines are never compiled."""
        transcribe = self.load_clip_transcriber(compute)

        def transcribe_batch(clips: Sequence[Samples], language: str) -> list[list[SystemOutput]]:
            code = None if language == NON_SPEECH else language.partition("+")[0]
            return [[SystemOutput(transcribe(clip, code)[0]) for clip in clips]]

        return transcribe_batch

    def load_clip_transcriber(
        self, compute: Compute
    ) -> Callable[[Samples, str | None], ScoredText]:
        """Load the model, and return a function of one clip and its language code."""
        import torch

        from triveni.model.backend.device import choose_backend

        backend, cause = choose_backend(compute), ""
        torch.set_num_threads(backend.threads)
        try:
            transcribe = _LOADERS[self.kind](self, backend.device)
        except Exception as error:
            cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if cause:  # Raised outside `except`: a chained Hub error would contain the token.
            raise InputError(f"Cannot load the baseline {self.name}. {cause}")
        return torch.no_grad()(partial(self._transcribe_clip, transcribe))

    def _transcribe_clip(
        self, transcribe: TranscribeClipFn, clip: Samples, code: str | None
    ) -> ScoredText:
        """Transcribe `clip`. Silence replaces an empty clip, to test for language support."""
        is_empty = not count_frames(len(clip))
        samples = np.zeros(SAMPLE_RATE) if is_empty else clip / INT16_FULL_SCALE
        match transcribe(samples.astype(np.float32), code):
            case str() | None as text:
                confidence = None
            case (str() as text, score) if score is None or (
                isinstance(score, Real) and 0 <= score <= 1
            ):
                confidence = score and float(score)
            case other:
                raise InputError(
                    f"{self.name} returned {type(other).__name__}, not str or None, or a str with "
                    "a confidence from 0 to 1."
                )
        return ("", None) if is_empty and text else (text, confidence)


def resolve_baseline(spec: str, *, trust_remote_code: bool) -> BaselineSystem:
    """Parse a `--baseline` value, and pin a Hub model to its current commit.

    `spec` is FILE.py:FUNCTION, a directory, a key of PINNED_BASELINES or `repo[@revision]`.
    """
    file, _, function_name = spec.rpartition(":")
    if file.endswith(".py"):
        if not Path(file).is_file():
            raise InputError(f"There is no file {file}. Write a function as FILE.py:NAME.")
        source = Path(file).read_text("utf-8-sig")
        return BaselineSystem(kind="function", name=function_name, source=source)
    if Path(spec).is_dir():
        store, directory = Store(spec), Path(spec).resolve()
        checksums = [(name, (store / name).compute_checksum()) for name in store.list_file_sizes()]
        return BaselineSystem(
            kind="transformers",
            name=directory.name,
            source=str(directory),
            revision=compute_sha256(repr(checksums).encode()),
            trust_remote_code=trust_remote_code,
        )
    repo, _, revision = PINNED_BASELINES.get(spec, spec).partition("@")
    if not HUB_ID_PATTERN.fullmatch(repo):
        raise InputError(
            f"Cannot use the baseline {spec!r}. Give a Hub id, a directory, FILE.py:NAME, or one "
            f"of: {', '.join(PINNED_BASELINES)}."
        )
    if spec in PINNED_BASELINES and not trust_remote_code:
        raise InputError(
            f"{spec} runs the code in its repository, {repo}. Add --trust-remote-code to allow it."
        )
    return BaselineSystem(
        kind=spec if spec in PINNED_BASELINES else "transformers",
        name=spec,
        source=repo,
        revision=download_hub_file(repo, "config.json", revision or None).parent.name,
        trust_remote_code=trust_remote_code,
    )


def _load_function(baseline: BaselineSystem, device: str) -> TranscribeClipFn:
    namespace: dict[str, Any] = {"__name__": "baseline"}
    exec(compile(baseline.source, baseline.name, "exec"), namespace)
    function: TranscribeClipFn = namespace[baseline.name]
    return function


def _load_transformers(baseline: BaselineSystem, device: str) -> TranscribeClipFn:
    """Load an ASR pipeline. Whisper is given the language, and supports those with a token."""
    from transformers import pipeline

    asr_pipeline: Any = pipeline(
        "automatic-speech-recognition",
        baseline.source,
        revision=baseline.revision,
        device=device,
        trust_remote_code=baseline.trust_remote_code,
    )
    is_whisper = asr_pipeline.model.config.model_type == "whisper"
    language_ids = is_whisper and getattr(asr_pipeline.model.generation_config, "lang_to_id", None)
    tracker = ConfidenceTracker(asr_pipeline)

    def transcribe(samples: NDArray[np.float32], language: str | None) -> ScoredText | None:
        options: dict[str, Any] = {}
        if is_whisper:
            if language and f"<|{language}|>" not in (language_ids or [f"<|{ENGLISH}|>"]):
                return None
            prompt = {"language": language, "task": "transcribe"} if language_ids else {}
            options["generate_kwargs"] = prompt | {"num_beams": 1}
            options["return_timestamps"] = len(samples) > WHISPER_WINDOW_SAMPLES
        return str(asr_pipeline(samples, **options)["text"]).strip(), tracker.pop_confidence()

    return transcribe


def _load_indicconformer(baseline: BaselineSystem, device: str) -> TranscribeClipFn:
    """Load IndicConformer's CTC decoder, which requires the language and does not support English.

    Its `from_pretrained` ignores `revision` and downloads the weights of the main branch. So the
    model is constructed here as that method does it, from a snapshot of the pinned revision.
    """
    import torch
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    repo, revision = baseline.source, baseline.revision
    snapshot = snapshot_download(repo, revision=revision)
    class_name = Store(f"{snapshot}/config.json").read_json()["auto_map"]["AutoModel"]
    model_class: Any = get_class_from_dynamic_module(class_name, repo, revision=revision)
    model = model_class(model_class.config_class(ts_folder=snapshot)).to(device).eval()
    codes = LANGUAGES.keys() - {ENGLISH}
    return lambda x, code: model(torch.from_numpy(x)[None], code, "ctc") if code in codes else None


def _load_sravaani(baseline: BaselineSystem, device: str) -> TranscribeClipFn:
    """Load SraVaani, which detects the language and does not support Urdu.

    The batch size is 1, because padding changes its output.
    """
    from transformers import AutoModel

    model = AutoModel.from_pretrained(
        baseline.source, revision=baseline.revision, trust_remote_code=True
    )
    model = model.to(device).eval()
    return lambda x, code: None if code == "ur" else model.transcribe([x], batch_size=1)[0]


_LOADERS = {
    "function": _load_function,
    "transformers": _load_transformers,
    "indicconformer": _load_indicconformer,
    "sravaani": _load_sravaani,
}
