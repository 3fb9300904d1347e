"""Train linear CTC probes in this process, and cache the result of each encoder and language."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from triveni import __version__
from triveni.errors import InputError, format_suggestion
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.experiments.encoders import EncoderSpec, resolve_encoder
from triveni.jobs.experiments.probe_dataset import ProbeDataset, group_speech_streams
from triveni.jobs.run_directory.layout import RunDirectory
from triveni.jobs.run_directory.lock import RunLock
from triveni.jobs.run_directory.run_sequence import open_runs
from triveni.jobs.runtime.progress import open_progress_bar, track_progress
from triveni.jobs.stages.prep import prepare_runs
from triveni.model.backend.device import Backend, choose_backend
from triveni.model.probing.encoders import EncodeFunction
from triveni.model.probing.probes import LinearProbes, count_steps, train_probes
from triveni.model.probing.state_cache import HiddenStateCache
from triveni.model.scoring.bootstrap import compare_with_bootstrap
from triveni.model.scoring.score import Score
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.pipeline.prep.directory import Basis
from triveni.pipeline.text.labels import NO_LANGUAGE, Labels
from triveni.pipeline.text.vocabulary import Vocabulary
from triveni.plural import format_count
from triveni.storage.store import Store, compute_short_digest

PROBE_FORMAT_VERSION = 1
DUMMY_INPUT_SECONDS = 2
DISK_HEADROOM_FACTOR = 1.1

Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class ProbeSettings:
    """The options of `triveni probe`."""

    hours: float
    """The maximum duration of training audio per language."""
    vocabulary_size: int
    epochs: int
    layers: Sequence[int]
    """One-based layer numbers. Empty selects all layers."""
    keep_states: bool
    """Whether to keep the cached hidden states on disk afterwards."""


def run_probes(
    recipe: Recipe,
    run_directory: RunDirectory,
    encoder_names: Sequence[str],
    languages: Sequence[str],
    settings: ProbeSettings,
) -> Record:
    """Probe each encoder on each of `languages` (all, if empty), and return the results record."""
    if "://" in run_directory.store.url:
        raise InputError("A probe rereads its hidden states often. Give --run a local directory.")
    backend = choose_backend(recipe.host)
    torch.set_num_threads(backend.threads)
    encoders = [resolve_encoder(name, recipe.model.tower) for name in dict.fromkeys(encoder_names)]
    with RunLock(run_directory.store).hold_lock():
        runs = open_runs(recipe, run_directory, None)
        if not run_directory.read_recipe():
            run_directory.save_recipe(recipe)
        loader = prepare_runs(runs, _run_tasks_inline)[-1]
        streams = group_speech_streams(loader)
        if unknown := [code for code in languages if code not in streams]:
            suggestion = format_suggestion(unknown[0], streams)
            raise InputError(f"No stream is in {unknown[0]!r}. {suggestion}")
        if not streams:
            raise InputError("The recipe has no speech to probe. Add a stream with a language.")
        codes = dict.fromkeys(languages or streams)
        datasets = [ProbeDataset(loader, code, settings.hours) for code in codes]
        probe_directory = run_directory.store / "probe"
        experiment_groups = [
            [ProbeExperiment(encoder, d, settings, backend, probe_directory) for d in datasets]
            for encoder in encoders
        ]
        results = [result for group in experiment_groups for result in _run_experiments(group)]
        if not settings.keep_states:
            (probe_directory / "states").remove_path()
    return {
        "format": PROBE_FORMAT_VERSION,
        "epochs": settings.epochs,
        "scored_on": "dev",
        "results": results,
    }


class ProbeExperiment:
    """The probes of one encoder on one language. Its file names are digests of their inputs."""

    def __init__(
        self,
        encoder: EncoderSpec,
        dataset: ProbeDataset,
        settings: ProbeSettings,
        backend: Backend,
        output_directory: Store,
    ) -> None:
        self.encoder, self.dataset = encoder, dataset
        self.settings, self.backend = settings, backend
        self.vocabulary = dataset.train_vocabulary(settings.vocabulary_size)
        prep_digest = dataset.loader.prep_directory.load_record(Basis).digest
        data_key = prep_digest, dataset.language, dataset.training_texts
        versions = PROBE_FORMAT_VERSION, __version__, encoder.version
        states_key = [*versions, backend.precision, settings.layers, data_key]
        result_key = [states_key, settings.vocabulary_size, settings.epochs]
        self.states_directory = output_directory / f"states/{compute_short_digest(states_key)}"
        self.result_file = output_directory / f"results/{compute_short_digest(result_key)}.json"

    def train_and_score_probes(self, encode: EncodeFunction, layers: Sequence[int]) -> Record:
        """Cache the hidden states, train one probe per layer, and score each on the dev clips."""
        dataset, title = self.dataset, f"{self.encoder.name} in {self.dataset.language}"
        training = HiddenStateCache(self.states_directory / "train", len(dataset.training_texts))
        dev = HiddenStateCache(self.states_directory / "dev", len(dataset.dev_clips))
        file_count = training.file_count + dev.file_count
        with open_progress_bar(f"Encoding with {title}", file_count) as advance:
            training.write_missing_files(dataset.read_training_audio(), encode, layers, advance)
            dev.write_missing_files(dataset.read_dev_audio(), encode, layers, advance)

        frame_counts = training.read_frame_counts()
        token_ids = dict(enumerate(map(self.vocabulary.encode_text, dataset.training_texts)))
        targets = {
            n: pieces
            for n, pieces in token_ids.items()
            if Labels(pieces, (), NO_LANGUAGE, ()).min_frames <= frame_counts[n]
        }
        if not targets:
            raise InputError(f"No clip's labels fit the frames of {title}. Raise --pieces.")
        step_count = count_steps(targets, self.settings.epochs)
        with open_progress_bar(f"Probing {title}", step_count) as advance:
            probes = train_probes(
                training,
                targets,
                class_count=len(self.vocabulary),
                epochs=self.settings.epochs,
                seed=dataset.loader.corpus.seed,
                device=self.backend.device,
                report_progress=advance,
            )
        scores = _score_probes(probes, dev, dataset, self.vocabulary)
        return {
            "language": dataset.language,
            "pieces": len(self.vocabulary) - 1,
            "hours": dataset.training_audio_seconds / 3600,
            "frame_rate": sum(frame_counts) / dataset.training_audio_seconds,
            "trained_clips": len(targets),
            "unfit_clips": len(token_ids) - len(targets),
            "dropped_rows": dataset.drop_counts,
            "layers": [{"layer": n} | score for n, score in zip(layers, scores, strict=True)],
        }


def _run_experiments(experiments: Sequence[ProbeExperiment]) -> Iterator[Record]:
    """Yield the results of one encoder, which is loaded only if a result is not cached."""
    encoder, settings = experiments[0].encoder, experiments[0].settings
    if pending := [experiment for experiment in experiments if not experiment.result_file.exists()]:
        encode = encoder.load_encoder(experiments[0].backend)
        silence = np.zeros(DUMMY_INPUT_SECONDS * SAMPLE_RATE, np.int16)
        frame_count, depth, width = encode([silence])[0].shape
        layers = settings.layers or range(1, depth + 1)
        if max(layers) > depth:
            layer_count = format_count(depth, "layer")
            raise InputError(f"{encoder.name} has {layer_count}, but --layers has {max(layers)}.")
        _require_disk_space(pending, frame_count / DUMMY_INPUT_SECONDS * len(layers) * width * 2)
        for experiment in pending:
            result = experiment.train_and_score_probes(encode, layers)
            experiment.result_file.write_json({"depth": depth} | result)
            if not settings.keep_states:
                experiment.states_directory.remove_path()
    for experiment in experiments:
        result = experiment.result_file.read_json()
        yield {"encoder": encoder.name, "version": encoder.version} | result


def _require_disk_space(experiments: Sequence[ProbeExperiment], bytes_per_second: float) -> None:
    sizes_bytes = []
    for experiment in experiments:
        dev_duration_s = sum(map(len, experiment.dataset.read_dev_audio())) / SAMPLE_RATE
        duration_s = experiment.dataset.training_audio_seconds + dev_duration_s
        cached_bytes = sum(experiment.states_directory.list_file_sizes().values())
        sizes_bytes.append(DISK_HEADROOM_FACTOR * duration_s * bytes_per_second - cached_bytes)
    required_bytes = sum(sizes_bytes) if experiments[0].settings.keep_states else max(sizes_bytes)
    free_bytes = shutil.disk_usage(experiments[0].dataset.loader.prep_directory.store.url).free
    if required_bytes > free_bytes:
        raise InputError(
            f"The hidden states of {experiments[0].encoder.name} need {required_bytes / 1e9:,.1f} "
            f"GB, and the run directory's disk has {free_bytes / 1e9:,.1f} GB free. Lower --hours, "
            "give fewer --layers, or give --run a directory on a larger disk."
        )


def _score_probes(
    probes: LinearProbes, dev: HiddenStateCache, dataset: ProbeDataset, vocabulary: Vocabulary
) -> list[Record]:
    scores_by_clip = []
    for index, clip in enumerate(dataset.dev_clips):
        hypotheses = map(vocabulary.decode_ids, probes.decode_greedy(dev[index]))
        scores_by_clip.append([Score.from_texts(clip.text, text) for text in hypotheses])
    speakers = [clip.speaker or clip.id for clip in dataset.dev_clips]
    summaries = compare_with_bootstrap(list(zip(*scores_by_clip, strict=True)), speakers)
    keys = "cer", "wer", "intervals", "clips", "speakers"
    return [{key: summary[key] for key in keys} for summary in summaries]


def _run_tasks_inline(title: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    return [task() for task in track_progress(title, tasks)]
