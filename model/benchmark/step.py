"""Time a training step against the same heads on the stock Transformers tower.

Throughput counts non-padding frames per second. Both implementations have full-size random weights
and outputs, and the same loss and optimizer. The stock one pads its batch to 78% occupancy, as
duration bucketing does, runs in the fastest native floating-point type, and is not timed on
log-mel extraction.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from triveni.model.backend.device import Backend
from triveni.model.benchmark.stock import StockTower, extract_features
from triveni.model.frames import PackedFrames
from triveni.model.heads.heads import Heads
from triveni.model.network import Network
from triveni.model.settings import ModelSettings, ReaderSettings, TowerSource, TrainSettings
from triveni.model.tower.weights import TowerWeights, load_tower_weights
from triveni.model.training.ctc import compute_padded_ctc
from triveni.model.training.losses import MultiTaskLoss
from triveni.model.training.optimizer import Optimizer
from triveni.model.training.trainer import Trainer
from triveni.pipeline.batch import FRAME_SAMPLES, Pack, Samples, Utterance, concatenate_clips
from triveni.pipeline.text import phonetic
from triveni.pipeline.text.labels import Labels
from triveni.pipeline.text.scripts import LANGUAGES, SCRIPTS

SCRIPT_VOCABULARY_SIZES = {
    script: 1024 if script in ("devanagari", "latin") else 768 for script in SCRIPTS
}
BENCHMARK_MODELS = {
    "full_warm": (ModelSettings(), SCRIPT_VOCABULARY_SIZES),
    "full_reader": (ModelSettings(variant="reader+live"), SCRIPT_VOCABULARY_SIZES),
    "full_adapted": (ModelSettings(variant="reader+live+lora"), SCRIPT_VOCABULARY_SIZES),
    "small": (
        ModelSettings(
            variant="reader+live+lora", reader=ReaderSettings(width=256, blocks=2, heads=4)
        ),
        {"malayalam": 128, "latin": 128},
    ),
    "hindi": (
        ModelSettings(variant="dual", unfrozen_layers=2, output_width=512),
        {"devanagari": 10_537, "latin": 12_557},
    ),
}
MAX_GPU_STEP_FRAMES = 32_768
"""The step size of the `pilot` recipe, which the stock tower can still run as one batch."""
STOCK_BYTES_PER_FRAME = 2 * 10**6
"""An upper bound on the stock step's GPU memory."""
STOCK_FILL_RATIO = 0.78
PACK_FILL_RATIO = 0.97
MAX_CLIP_FRAMES = 210
TRAIN_SETTINGS = TrainSettings(steps=1000)
LANGUAGE_HOURS = [1.0] * len(LANGUAGES)


def choose_step_frames(device: str) -> int:
    """Return the frames per step: on a GPU, the largest power of two that fits the stock step."""
    if device != "cuda":
        return 1024
    max_frames = torch.cuda.get_device_properties().total_memory // STOCK_BYTES_PER_FRAME
    return min(MAX_GPU_STEP_FRAMES, 1 << (int(max_frames).bit_length() - 1))


def make_clips(
    frame_count: int, script_sizes: Mapping[str, int]
) -> tuple[list[Samples], list[Utterance]]:
    """Generate clips that fill a pack to `PACK_FILL_RATIO` and a batch to `STOCK_FILL_RATIO`."""
    rng = np.random.default_rng(0)
    clip_count = max(round(PACK_FILL_RATIO * frame_count / STOCK_FILL_RATIO / MAX_CLIP_FRAMES), 2)
    fractions = np.linspace(2 * STOCK_FILL_RATIO - 1, 1, clip_count)
    lengths = fractions * PACK_FILL_RATIO * frame_count / STOCK_FILL_RATIO / clip_count
    first_ids = np.cumsum([1, *script_sizes.values()])
    clips, utterances = [], []
    for index, length in enumerate(lengths.round().astype(int)):
        script = index % len(script_sizes)
        labels = Labels(
            pieces=tuple(
                rng.integers(first_ids[script], first_ids[script + 1], length // 5).tolist()
            ),
            phones=tuple(rng.integers(1, phonetic.PHONE_CLASS_COUNT, length // 3).tolist()),
            language_index=script,
            language_runs=(),
            native_pieces=tuple(rng.integers(1, first_ids[1], length // 5).tolist()),
        )
        clips.append(rng.integers(-3000, 3000, length * FRAME_SAMPLES, np.int16))
        utterances.append(Utterance(len(clips[-1]), labels))
    return clips, utterances


def _make_triveni_step(
    weights: TowerWeights, heads: Heads, backend: Backend, frame_count: int
) -> Callable[[], object]:
    clips, utterances = make_clips(frame_count, heads.output.script_sizes)
    pack = Pack(tuple(utterances), concatenate_clips(clips, frame_count))
    network = Network(weights, heads, replace(backend, micro_batch_packs=1))
    trainer = Trainer(
        network, TRAIN_SETTINGS, language_hours=LANGUAGE_HOURS, total_steps=1000, seed=0
    )
    return lambda: trainer.run_step(1, [pack], get_next_packs=lambda: [pack])


def _make_stock_step(
    weights: TowerWeights, heads: Heads, backend: Backend, frame_count: int
) -> Callable[[], object]:
    clips, utterances = make_clips(frame_count, heads.output.script_sizes)
    features, mask = (tensor.to(backend.device) for tensor in extract_features(clips))
    tower = StockTower(weights, backend.dtype, backend.device)
    tower.unfreeze_layers(heads)
    tower.attach_lora(heads)
    heads.to(backend.device)
    loss_function = MultiTaskLoss(heads, LANGUAGE_HOURS, compute_padded_ctc)
    optimizer = Optimizer(heads, TRAIN_SETTINGS)
    totals, labels = loss_function.compute_normalizers(utterances), [u.labels for u in utterances]

    def run_step() -> float:
        with backend.create_autocast():
            states, valid_mask = tower.run_frozen_layers(features, mask, heads.frozen_depth)
            starts = range(0, valid_mask.numel(), valid_mask.shape[1])
            spans = [slice(s, s + u.num_frames) for s, u in zip(starts, utterances, strict=True)]
            layout = PackedFrames(features, valid_mask.flatten(), mask, tuple(spans))
            views = [tower.run_adapted_layers(states, heads)]
            sums = loss_function.compute_loss_sums(views, layout, labels)
        torch.stack([sums[name] / totals[name] for name in sums]).sum().backward()
        return optimizer.step(1e-6).item()

    return run_step


def make_step(
    implementation: str, model_name: str, backend: Backend, frame_count: int
) -> Callable[[], object]:
    """Return a function that runs one step. `implementation` is `stock` or `triveni`."""
    weights = load_tower_weights(TowerSource(name="random:full"))
    settings, sizes = BENCHMARK_MODELS[model_name]
    heads = Heads(settings, weights, sizes, len(LANGUAGES))
    make_implementation = {"stock": _make_stock_step, "triveni": _make_triveni_step}[implementation]
    return make_implementation(weights, heads, backend, frame_count)


def measure_step(
    implementation: str,
    model_name: str,
    backend: Backend,
    frame_count: int,
    repeat_count: int,
    with_memory: bool = True,
) -> dict[str, Any]:
    """Return the median throughput of `repeat_count` steps, after one that compiles.

    Each step ends by reading its gradient norm, which synchronizes with the device.
    """
    run_step, durations_s = make_step(implementation, model_name, backend, frame_count), []
    for _ in range(1 + repeat_count):
        start = time.perf_counter()
        run_step()
        durations_s.append(time.perf_counter() - start)
    _, utterances = make_clips(frame_count, SCRIPT_VOCABULARY_SIZES)
    valid_frames = sum(utterance.num_frames for utterance in utterances)
    record = {
        "path": implementation,
        "model": model_name,
        "device": backend.device,
        "precision": backend.precision,
        "frames_per_second": valid_frames / statistics.median(durations_s[1:]),
        "first_step_seconds": durations_s[0],
    }
    if with_memory:
        record["kb_per_frame"] = measure_peak_bytes(run_step, backend.device) / valid_frames / 1e3
    return record


def measure_peak_bytes(run_step: Callable[[], object], device: str) -> int:
    """Return the peak memory of a step's tensors, excluding the weights and optimizer state."""
    if device == "cuda":
        baseline_bytes = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        run_step()
        return torch.cuda.max_memory_allocated() - baseline_bytes
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run_step()
    results: Any = profile.kineto_results
    events = sorted((e.start_ns(), e.nbytes()) for e in results.events() if e.name() == "[memory]")
    return max(itertools.accumulate(size for _, size in events))
