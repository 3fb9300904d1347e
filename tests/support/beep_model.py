"""A real recogniser on the tiny tower, fitted to output "a" for each beep, so results are known."""

import dataclasses
import json

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F

from tests.support.models import (
    TINY_TOWER,
    compute_output_features,
    load_cached_weights,
    make_frames,
)
from tests.support.random_model import create_english_heads, save_english_package
from triveni.model.backend.device import choose_backend
from triveni.model.network import Network
from triveni.model.settings import Compute, ModelSettings, TowerSource
from triveni.pipeline.batch import FRAME_SAMPLES, SAMPLE_RATE

CPU_FLOAT32 = Compute(device="cpu", precision="float32", compile=False)
BEEP_FRAMES = 4


def synthesize_beeps(start_frames, num_frames):
    """Return `num_frames` frames of silence, with a beep at each of `start_frames`."""
    samples = np.zeros(num_frames * FRAME_SAMPLES)
    time = np.arange(BEEP_FRAMES * FRAME_SAMPLES) / SAMPLE_RATE
    beep = sum(2000 * np.sin(2 * np.pi * hertz * time) for hertz in range(250, 3000, 250))
    for start in start_frames:
        samples[start * FRAME_SAMPLES :][: len(beep)] += beep
    return samples.astype(np.int16)


def save_near_identity_tower(directory):
    """Save a tower with small residual updates, so that a beep is detectable in its output."""
    tiny = load_cached_weights(TINY_TOWER)
    updates = "post_layer_norm", "norm_post_attn", "linear_end.linear"
    tensors = {
        f"audio_tower.{name}": tensor / 16 if any(part in name for part in updates) else tensor
        for name, tensor in tiny.tensors.items()
    }
    safetensors.torch.save_file(tensors, directory / "model.safetensors")
    config = {"audio_config": dataclasses.asdict(tiny.config)}
    (directory / "config.json").write_text(json.dumps(config))
    return TowerSource(name=str(directory))


def save_beep_model(directory):
    """Fit the model, save it under `directory`, and return the package directory."""
    settings = ModelSettings(tower=save_near_identity_tower(directory))
    weights, vocabulary, heads = create_english_heads(settings)
    network = Network(weights, heads, choose_backend(CPU_FLOAT32))
    starts = np.cumsum(np.random.default_rng(0).integers(8, 50, 15))
    long_clip = synthesize_beeps(starts, starts[-1] + 200)
    frames = make_frames([long_clip, synthesize_beeps([], 20), synthesize_beeps([3], 20)])
    is_beep = torch.zeros(len(frames), dtype=torch.long)
    for start in (*starts, frames.spans[2].start + 3):
        is_beep[start : start + BEEP_FRAMES] = 1
    with torch.no_grad():
        states = compute_output_features(network, frames)
    optimizer = torch.optim.LBFGS(
        heads.output.script.parameters(), max_iter=100, line_search_fn="strong_wolfe"
    )

    def compute_loss():
        optimizer.zero_grad()
        loss = F.nll_loss(heads.output.compute_script_log_probs(states), is_beep)
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    (piece,) = vocabulary.encode_text("a")
    heads.output.pieces["latin"].bias.data[piece - 1] = 30
    return save_english_package(directory, weights, vocabulary, heads)
