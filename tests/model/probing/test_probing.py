"""Encoders return each clip's unpadded frames, and probes recover the labels a layer encodes."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support.encoders import save_encoder
from tests.support.models import TINY_TOWER, load_cached_weights, make_noise_samples
from triveni.errors import InputError
from triveni.model.backend.device import choose_backend
from triveni.model.probing.encoders import build_tower_encoder, build_transformers_encoder
from triveni.model.probing.probes import train_probes
from triveni.model.probing.state_cache import HiddenStateCache
from triveni.model.settings import Compute
from triveni.pipeline.batch import SAMPLE_RATE
from triveni.storage.store import Store

BACKEND = choose_backend(Compute(precision="float32"))
CLASS_COUNT, WIDTH = 6, 64


def ignore_progress(message):
    pass


def test_packed_tower_states_match_unpacked_states():
    encode_clips = build_tower_encoder(load_cached_weights(TINY_TOWER), BACKEND)
    clips = [make_noise_samples(9000), make_noise_samples(SAMPLE_RATE)]
    packed = encode_clips(clips)[1]
    assert packed.shape == (25, 12, 32)
    torch.testing.assert_close(packed, encode_clips(clips[1:])[0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("architecture", "frame_counts"),
    [("parakeet", [8, 25]), ("w2v-bert", [31, 99]), ("whisper", [32, 100])],
)
def test_padding_frames_are_dropped(tmp_path, architecture, frame_counts):
    encode_clips = build_transformers_encoder(save_encoder(tmp_path, architecture), None, BACKEND)
    outputs = encode_clips([make_noise_samples(10_240), make_noise_samples(2 * SAMPLE_RATE)])
    assert [states.shape for states in outputs] == [(count, 2, 16) for count in frame_counts]
    if architecture == "whisper":
        with pytest.raises(InputError, match=r"cannot encode a clip of 4\.0 s"):
            encode_clips([make_noise_samples(4 * SAMPLE_RATE)])


def test_encoder_with_missing_weights_or_remote_code_is_rejected(tmp_path):
    model_path, weights = save_encoder(tmp_path, "w2v-bert"), tmp_path / "model.safetensors"
    tensors = safetensors.torch.load(weights.read_bytes())
    weights.write_bytes(
        safetensors.torch.save({k: v for k, v in tensors.items() if ".1." not in k})
    )
    with pytest.raises(InputError, match="checkpoint is missing the tensor"):
        build_transformers_encoder(model_path, None, BACKEND)
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.A", "AutoModel": "own.B"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="supports without remote code"):
        build_transformers_encoder(model_path, None, BACKEND)
    assert not (tmp_path / "ran").exists()


def test_probes_train_independently_and_decode_only_informative_layers(tmp_path):
    """Layer 1 is noise. Layer 2 encodes the labels, in values that overflow float16."""
    rng = np.random.default_rng(0)
    targets = {n: rng.integers(1, CLASS_COUNT, rng.integers(2, 6)).tolist() for n in range(40)}
    codes = rng.normal(size=(CLASS_COUNT, WIDTH)) * 1e6

    def encode_clips(clips):
        for clip in clips:
            label_states = codes[[k for label in targets[clip[0]] for k in (label, 0, 0)]]
            yield torch.tensor(
                np.stack([rng.normal(size=label_states.shape), label_states], axis=1)
            )

    def train_on_layers(layers):
        states = HiddenStateCache(Store(str(tmp_path / str(len(layers)))), len(targets))
        states.write_missing_files(
            (np.array([n]) for n in targets), encode_clips, layers, ignore_progress
        )
        options = {"class_count": CLASS_COUNT, "epochs": 8, "seed": 0, "device": BACKEND.device}
        return states, train_probes(states, targets, report_progress=ignore_progress, **options)

    (states, joint_probes), (_, single_probe) = train_on_layers([1, 2]), train_on_layers([2])
    is_correct = [
        [[k for k in path if k] == t for path in joint_probes.decode_greedy(states[n])]
        for n, t in targets.items()
    ]
    assert np.mean(is_correct, axis=0).tolist() == [0, 1]
    torch.testing.assert_close(
        joint_probes.weight_LDK[1], single_probe.weight_LDK[0], atol=1e-3, rtol=0
    )
