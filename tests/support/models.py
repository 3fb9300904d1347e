"""Builders of small networks, clips and packs."""

import functools

import numpy as np
import pytest
import torch

from triveni.model.backend.device import choose_backend
from triveni.model.frames import PackedFrames
from triveni.model.heads.heads import Heads
from triveni.model.network import Network
from triveni.model.settings import (
    Compute,
    LoraSettings,
    ModelSettings,
    ReaderSettings,
    TowerSource,
    TrainSettings,
)
from triveni.model.tower.weights import load_tower_weights
from triveni.model.training.trainer import Trainer
from triveni.pipeline.batch import SAMPLE_RATE, Pack, Utterance, concatenate_clips, count_frames
from triveni.pipeline.text.labels import Labels

TINY_TOWER = "random:tiny"
REAL_TOWER = TowerSource().name
VOCABULARY_SIZES = {"devanagari": 9, "tamil": 5, "latin": 7}
LANGUAGE_COUNT = 3
requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=requires_gpu)]


@functools.cache
def load_cached_weights(tower_name):
    """Load a tower once per process."""
    return load_tower_weights(TowerSource(name=tower_name))


def make_model_settings(variant="v4+lid", **overrides):
    """Return settings with tiny heads."""
    reader = ReaderSettings(width=32, blocks=2, heads=2, history_frames=6, lookahead_frames=9)
    sizes = {"adapter_rank": 8, "lid_width": 16, "transducer_width": 32, "reader": reader}
    sizes["lora"] = LoraSettings(rank=4)
    return ModelSettings(variant=variant, **sizes | overrides)


def make_network(tower=TINY_TOWER, settings=None, **compute):
    """Build a network whose zero-initialized parameters are randomized, so every path matters."""
    weights = load_cached_weights(tower)
    heads = Heads(settings or make_model_settings(), weights, VOCABULARY_SIZES, LANGUAGE_COUNT)
    generator = torch.Generator().manual_seed(0)
    for parameter in heads.parameters():
        if not parameter.any():
            parameter.data.normal_(std=0.02, generator=generator)
    requested = Compute(**{"device": "cpu", "precision": "float32", "compile": False} | compute)
    return Network(weights, heads, choose_backend(requested, packs_per_step=8))


def compute_output_features(network, frames):
    """Run the whole network, and return the output layer's projected input."""
    hidden = network.run_adapted_layers(network.run_frozen_layers(frames), frames).hidden_TD
    with network.autocast():
        return network.heads.output.project_features(
            network.heads.apply_reader(hidden, frames.spans)
        )


def make_trainer(network, **settings):
    """Build a trainer without warmup. `settings` override `TrainSettings` fields."""
    settings = TrainSettings(**{"steps": 100, "warmup_steps": 0} | settings)
    hours = range(1, LANGUAGE_COUNT + 1)
    return Trainer(network, settings, language_hours=hours, total_steps=settings.steps, seed=0)


def make_noise_samples(num_samples, seed=0):
    """Return deterministic int16 white noise."""
    return np.random.default_rng([seed, num_samples]).integers(-5000, 5000, num_samples, np.int16)


def synthesize_speech(seconds):
    """Return English speech, repeated or truncated to `seconds`."""
    # Imported lazily, because a GPU host may not have the audio libraries.
    from triveni.jobs.synthetic.synthesizers import synthesize_espeak

    text = f"This clip lasts {seconds} seconds, and then it stops short."
    return np.resize(synthesize_espeak(text, "en", 0), round(seconds * SAMPLE_RATE))


def make_frames(clips, padding_frames=0, device="cpu"):
    """Pack `clips`, followed by `padding_frames` of padding."""
    frame_count = sum(count_frames(len(clip)) for clip in clips) + padding_frames
    return PackedFrames.from_clips(clips, frame_count, torch.device(device))


def make_pack(seed, frame_count=96):
    """Return a pack of three clips: monolingual, code-mixed and non-speech."""
    rng = np.random.default_rng(seed)
    clips = [make_noise_samples(int(length), seed) for length in rng.integers(10_000, 20_000, 3)]

    def sample_ids(low, high):
        return tuple(rng.integers(low, high, rng.integers(2, 7)).tolist())

    labels = [
        Labels(sample_ids(10, 15), sample_ids(1, 80), 1, (), native_pieces=(11, 12)),
        Labels((*sample_ids(1, 10), 16), sample_ids(1, 80), 0, (1, 3)),
        Labels((), (), -1, (), native_pieces=()),
    ]
    utterances = tuple(Utterance(len(c), row) for c, row in zip(clips, labels, strict=True))
    return Pack(utterances, concatenate_clips(clips, frame_count))


def compute_relative_error(actual, expected):
    """Return the L2 norm of the difference, divided by that of `expected`."""
    return ((actual.cpu() - expected.cpu()).norm() / expected.cpu().norm()).item()
