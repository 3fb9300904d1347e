"""Every variant is invariant to packing, can overfit a few clips, and resumes bit-exactly."""

import dataclasses

import numpy as np
import pytest
import safetensors.torch
import torch

from tests.support.models import (
    REAL_TOWER,
    TINY_TOWER,
    compute_output_features,
    load_cached_weights,
    make_frames,
    make_model_settings,
    make_network,
    make_noise_samples,
    make_pack,
    make_trainer,
)
from triveni import Decoding, Recogniser
from triveni.jobs.synthetic.synthesizers import synthesize_tones
from triveni.model.backend.device import choose_backend
from triveni.model.benchmark.step import BENCHMARK_MODELS
from triveni.model.heads.heads import Heads
from triveni.model.network import Network
from triveni.model.settings import (
    Compute,
    LoraSettings,
    MaskingSettings,
    ModelPart,
    ModelSettings,
    find_warm_start_overrides,
)
from triveni.pipeline.batch import Pack, Utterance, concatenate_clips, count_frames
from triveni.pipeline.text.labels import LabelEncoder
from triveni.pipeline.text.vocabulary import Vocabulary, count_words, train_tokenizer

VARIANTS = [
    *map(make_model_settings, ["v1", "v2", "v3", "v4", "v4+lid", "reader", "reader+live"]),
    make_model_settings("reader+cr"),
    make_model_settings("v4+lora", lora=LoraSettings(rank=4, first_layer=10), unfrozen_layers=1),
    make_model_settings("reader+transducer"),
    make_model_settings("dual", unfrozen_layers=2, output_width=24),
]
parametrize_variants = pytest.mark.parametrize("settings", VARIANTS, ids=lambda s: s.variant)
NATIVE_TRANSCRIPTS = {"नल बस": "नल बस", "bus घर": "बस घर", "घर": "घर"}


def make_tone_clip(seed):
    """Return a clip that differs by seed from its first frame, since most variants are causal."""
    return synthesize_tones(
        "".join(map(chr, np.random.default_rng(seed).integers(128, size=4))), "hi", 0
    )


@parametrize_variants
def test_packed_output_matches_unpacked_output(settings):
    network = make_network(settings=settings)
    clips = [make_noise_samples(length) for length in (700, 30_000, 9000)]
    frames = make_frames(clips, padding_frames=4)
    with torch.no_grad():
        packed = compute_output_features(network, frames)
        for clip, span in zip(clips, frames.spans, strict=True):
            unpacked = compute_output_features(network, make_frames([clip]))
            torch.testing.assert_close(packed[span], unpacked, atol=2e-4, rtol=0)


@pytest.mark.slow
@parametrize_variants
@pytest.mark.usefixtures("no_trailing_silence")
def test_variant_overfits_three_clips(settings, monkeypatch):
    words = count_words([*NATIVE_TRANSCRIPTS] * 50)
    vocabulary = Vocabulary({s: train_tokenizer(s, words[s], 125) for s in ("devanagari", "latin")})
    encode_labels, clips = (
        LabelEncoder(vocabulary, ["hi", "en"]),
        [make_tone_clip(seed) for seed in range(3)],
    )
    labels = [
        encode_labels(t, "hi")._replace(native_pieces=vocabulary.encode_text(n))
        for t, n in NATIVE_TRANSCRIPTS.items()
    ]
    utterances = tuple(map(Utterance, map(len, clips), labels))
    pack = Pack(utterances, concatenate_clips(clips, sum(count_frames(len(c)) for c in clips)))
    heads = Heads(settings, load_cached_weights(TINY_TOWER), vocabulary.piece_counts, 2)
    backend = choose_backend(Compute(device="cpu", precision="float32", compile=False))
    network = Network(load_cached_weights(TINY_TOWER), heads, backend)
    masking = MaskingSettings(
        time_width=0, feature_width=2 if ModelPart.CR in settings.parts else 0
    )
    trainer = make_trainer(network, steps=1000, lr=0.001, head_lr_factor=30, masking=masking)
    references = {"mixed": [*NATIVE_TRANSCRIPTS]} | (
        {"native": [*NATIVE_TRANSCRIPTS.values()]} if heads.native else {}
    )
    states = network.run_frozen_layers(make_frames(clips))

    def transcribe_clips(mode):
        recogniser = Recogniser(network, vocabulary, ["hi", "en"], decoding=Decoding(mode=mode))
        return [transcript.text for transcript in recogniser.transcribe(clips)]

    for first_step in range(1, 300, 15):
        with monkeypatch.context() as patch:
            patch.setattr(network, "run_frozen_layers", lambda frames: states)
            for step in range(first_step, first_step + 15):
                trainer.run_step(step, [pack])
        if (hypotheses := {mode: transcribe_clips(mode) for mode in references}) == references:
            break
    assert hypotheses == references


@pytest.mark.slow
@parametrize_variants
def test_resume_is_bit_exact(settings):
    uninterrupted, resumed = (make_trainer(make_network(settings=settings)) for _ in range(2))

    def serialize_state(trainer):
        parts = trainer.network.heads, trainer.optimizer
        return [safetensors.torch.save(part.state_dict()) for part in parts]

    uninterrupted.run_step(1, [make_pack(1)])
    weights, moments = map(safetensors.torch.load, serialize_state(uninterrupted))
    resumed.network.heads.load_state_dict(weights)
    resumed.optimizer.load_state_dict(moments)
    assert resumed.run_step(2, [make_pack(2)]) == uninterrupted.run_step(2, [make_pack(2)])
    assert serialize_state(resumed) == serialize_state(uninterrupted)
    assert all(value.any() for name, value in moments.items() if name.endswith("weight.exp_avg"))


@pytest.mark.parametrize("lookahead", [0, 3, 9])
def test_streaming_reader_depends_on_exactly_its_receptive_field(lookahead):
    sizes = dataclasses.replace(make_model_settings().reader, lookahead_frames=lookahead)
    reader = make_network(settings=make_model_settings("reader+live", reader=sizes)).heads.reader
    hidden = torch.randn(70, 32, requires_grad=True)
    reader(hidden, [slice(0, 70)])[50].square().sum().backward()
    input_frames = hidden.grad.any(1).nonzero()[:, 0].tolist()
    assert input_frames == list(range(50 - reader.receptive_field.left_frames, 51 + lookahead))


@pytest.mark.slow
def test_hindi_parameter_counts_are_within_three_percent_of_published():
    (settings, sizes), tower = BENCHMARK_MODELS["hindi"], load_cached_weights(REAL_TOWER)
    heads = Heads(settings, tower, sizes, 2)

    def count_parameters(module):
        return sum(parameter.numel() for parameter in module.parameters())

    used = [tensor for name, tensor in tower.tensors.items() if "output_proj" not in name]
    total = (
        sum(tensor.numel() for tensor in used)
        + count_parameters(heads)
        - count_parameters(heads.unfrozen)
    )
    actual = (
        total,
        total - count_parameters(heads.output),
        count_parameters(heads.output),
        count_parameters(heads),
    )
    assert actual == pytest.approx((366_199_152, 354.0e6, 12.2e6, 111.7e6), rel=0.03)


def test_row_trains_only_outputs_with_targets():
    pack = make_pack(0)
    native_only, code_switched, _ = pack.utterances
    native_only = native_only._replace(labels=native_only.labels._replace(is_native_only=True))
    for utterance, expected_terms in (
        (native_only, ["native"]),
        (code_switched, ["ctc", "consistency"]),
    ):
        trainer = make_trainer(make_network(settings=make_model_settings("dual+cr")))
        terms = trainer.run_step(1, [Pack((utterance,), pack.samples)]).terms
        assert [name for name, term in terms.items() if term] == expected_terms


@pytest.mark.parametrize(
    ("child", "parent", "expected"),
    [
        ({"variant": "dual", "unfrozen_layers": 2}, {"variant": "v1+reader"}, {}),
        ({"variant": "reader+live", "adapter_rank": 1}, {"variant": "reader+cr"}, {}),
        ({"variant": "reader"}, {}, {"variant": "v4+lid"}),
        ({"variant": "v4"}, {"variant": "v3"}, {"variant": "v3"}),
        (
            {"output_width": 8},
            {"unfrozen_layers": 1},
            {"unfrozen_layers": 1, "output_width": "null"},
        ),
    ],
)
def test_warm_start_allows_added_parts_and_requires_all_parent_weights(child, parent, expected):
    assert find_warm_start_overrides(ModelSettings(**child), ModelSettings(**parent)) == expected


@pytest.mark.parametrize(
    ("variant", "message"),
    [("raeder", "Did you mean 'reader'"), ("v4+lids", "Did you mean 'lid'"), ("v4+live", "needs")],
)
def test_invalid_variant_error_suggests_fix(variant, message):
    with pytest.raises(ValueError, match=message):
        ModelSettings(variant=variant)
