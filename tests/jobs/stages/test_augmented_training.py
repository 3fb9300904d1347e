"""With augmentation on, a batch is still a pure function of the recipe, and its loss is finite."""

import dataclasses
import hashlib
import itertools
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import soundfile
import torch

from tests.support.local_loader import (
    LocalWorkers,
    iterate_batches,
    prepare_test_loader,
    take_batches,
)
from tests.support.shards import make_row, write_shard, write_stream
from triveni.jobs.training.trainer_worker import TrainerWorker, build_augmenter
from triveni.model.frames import PackedFrames
from triveni.model.settings import Compute
from triveni.pipeline.audio import augmentation_audio, codecs
from triveni.pipeline.augment_settings import CODEC_BIT_RATES, AugmentSettings, EffectWeights
from triveni.pipeline.batch import (
    FRAME_SAMPLES,
    SAMPLE_RATE,
    EffectKind,
    assemble_pack,
    count_frames,
)
from triveni.pipeline.shards.rows import DecodedRow
from triveni.pipeline.text.labels import NO_LANGUAGE, Labels

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
ONLY_SPEED = dict.fromkeys(map(str, EffectKind), 0) | {"speed": 1}


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    directory = tmp_path_factory.mktemp("augmented")
    streams = [
        write_stream(directory, language, range(100 * n, 100 * n + 40), language)
        for n, language in enumerate(("en", "hi", "ta"))
    ]
    (directory / "sounds").mkdir()
    decay = np.random.default_rng(0).normal(size=4000) * np.geomspace(0.2, 1e-3, 4000)
    soundfile.write(directory / "sounds/a.wav", decay, SAMPLE_RATE)
    augment = {
        "probability": 0.8,
        "rooms": 4,
        "codec_probability": 0.15,
        "codecs": [name for name in CODEC_BIT_RATES if not codecs.find_codec_errors([name])],
        "noise_folders": [str(directory / "sounds")],
        "impulse_folders": [str(directory / "sounds")],
    }
    loader = prepare_test_loader(directory, streams, augment=augment, host={"block_rows": 4})
    augmentation_audio.copy_augmentation_audio(
        loader.corpus.augment, loader.corpus.seed, loader.prep_directory.store
    )
    return loader


def override_recipe(loader, **changes):
    return dataclasses.replace(loader, corpus=dataclasses.replace(loader.corpus, **changes))


def compute_batch_hashes(loader, count, position=None):
    """Return each batch's digest, and the SHA-256 of its augmented samples."""
    augmenter, results = build_augmenter(loader.corpus, loader.prep_directory, CPU), []
    for batch in take_batches(loader, count, position):
        audio = augmenter(PackedFrames.from_packs(batch.packs, CPU), batch.packs).audio
        results.append((batch.digest, hashlib.sha256(audio.numpy()).hexdigest()))
    return results


def create_trainer(loader, micro_batch_packs=1):
    compute = Compute(
        device="cpu", precision="float32", compile=False, micro_batch_packs=micro_batch_packs
    )
    return TrainerWorker(
        0, 1, loader.corpus, loader.prep_directory, compute, 10, None, None
    ).trainer


def decode_block(loader, stream, start, count):
    return LocalWorkers(loader).request_block(stream, start, count)


def test_resume_after_any_batch_in_a_new_process_gives_identical_samples(loader):
    batches, positions = zip(*itertools.islice(iterate_batches(loader), 8), strict=True)
    effects = {u.effect for batch in batches for pack in batch.packs for u in pack.utterances}
    assert {effect.kind for effect in effects if effect} == set(EffectKind)
    assert positions[-1].window > 1

    resumed = dataclasses.replace(loader, block_rows=7)
    spawn, threads = multiprocessing.get_context("spawn"), [torch.get_num_threads()]
    with ProcessPoolExecutor(1, spawn, torch.set_num_threads, threads) as pool:
        results = list(pool.map(compute_batch_hashes, [resumed] * 8, [2] * 8, positions))
    reference = compute_batch_hashes(loader, 10)
    assert results == [reference[n + 1 : n + 3] for n in range(8)]


def test_effects_vary_by_epoch_and_seed_and_change_the_row_digest(loader):
    def get_digests(loader, epoch):
        return {row.digest for row in decode_block(loader, "en", 40 * epoch, 40)[0]}

    unaugmented = override_recipe(loader, augment=AugmentSettings())
    assert (
        get_digests(unaugmented, 0)
        == get_digests(unaugmented, 1)
        == get_digests(override_recipe(unaugmented, seed=1), 0)
    )

    augmented = override_recipe(loader, augment=AugmentSettings(probability=1, speeds=(1.0,)))
    assert get_digests(augmented, 0).isdisjoint(get_digests(unaugmented, 0))
    assert len(get_digests(augmented, 0) & get_digests(augmented, 1)) < 4
    assert len(get_digests(augmented, 0) & get_digests(override_recipe(augmented, seed=1), 0)) < 4

    gsm = override_recipe(loader, augment=AugmentSettings(codec_probability=1, codecs=("gsm",)))
    assert get_digests(gsm, 0).isdisjoint(get_digests(unaugmented, 0))
    plain, coded = (decode_block(variant, "en", 0, 3)[1] for variant in (unaugmented, gsm))
    assert len(plain) == len(coded) and not np.array_equal(plain, coded)


def test_trainer_without_augmenter_rejects_packs_with_effects(loader):
    trainer = create_trainer(override_recipe(loader, augment=AugmentSettings()))
    assert trainer.augmenter is None
    with pytest.raises(ValueError, match="augmenter"):
        trainer.run_step(1, take_batches(loader, 1)[0].packs)


def test_augmentation_is_independent_of_micro_batch_size(loader):
    packs = [pack for batch in take_batches(loader, 2) for pack in batch.packs][:3]
    one, two = (create_trainer(loader, size).run_step(1, packs) for size in (1, 2))
    assert (one.loss, one.grad_norm) == pytest.approx((two.loss, two.grad_norm), rel=1e-4)

    trainer = create_trainer(loader)
    trainer.augmenter = lambda frames, packs: frames
    assert trainer.run_step(1, packs).loss != pytest.approx(one.loss, rel=1e-4)


def test_labels_at_the_ctc_length_limit_give_a_finite_loss(loader):
    augment = AugmentSettings(probability=1, speeds=(1.1,), weights=EffectWeights(**ONLY_SPEED))
    loader = override_recipe(loader, augment=augment)
    workers = LocalWorkers(loader)
    [row] = workers.streams["en"].read_block(0, 1)
    # One second is 25 frames, or 23 at speed 1.1.
    row = row._replace(audio_bytes=make_row(1, seconds=1)["audio"]["bytes"])

    def make_alternating_ids(count):
        return tuple(1 + n % 2 for n in range(count))

    cases = [
        (Labels(make_alternating_ids(30), (1,), 0, ()), "too_many_labels"),
        (Labels((1,) * 14, (1,), 0, ()), "too_many_labels"),
        (Labels((1,), make_alternating_ids(26), 0, ()), "too_many_labels"),
        (Labels(make_alternating_ids(24), (1,), 0, ()), 25),
        (Labels((1,) * 13, (1,), 0, ()), 25),
        (Labels((1,), make_alternating_ids(25), 0, ()), 25),
        (Labels(make_alternating_ids(23), make_alternating_ids(23), 0, ()), 23),
        (Labels((), (), NO_LANGUAGE, ()), 23),
    ]
    block = [row._replace(labels=labels) for labels, _ in cases]
    rows, clips = workers.decoder(workers.sources["en"], block)
    outcomes = [
        count_frames(r.num_samples) if isinstance(r, DecodedRow) else r.reason for r in rows
    ]
    assert outcomes == [expected for _, expected in cases]

    pack = assemble_pack(clips, 128)
    result = create_trainer(loader).run_step(1, [pack])
    assert math.isfinite(result.loss) and not result.skipped


def test_speed_perturbation_is_skipped_if_the_row_would_exceed_the_pack(tmp_path):
    rows = [make_row(n, seconds=(4, 3.6, 0.9)[n % 3]) for n in range(12)]
    stream = {"name": "en", "language": "en", "files": write_shard(tmp_path / "a.parquet", rows)}
    augment = {"probability": 1, "speeds": [0.9], "weights": ONLY_SPEED}
    batches = take_batches(prepare_test_loader(tmp_path, [stream], augment=augment), 8)

    packs = [pack for batch in batches for pack in batch.packs]
    seen = {(u.num_samples / SAMPLE_RATE, bool(u.effect)) for p in packs for u in p.utterances}
    assert seen == {(4, False), (4, True), (1, True)}
    for pack in packs:
        assert sum(u.num_frames for u in pack.utterances) * FRAME_SAMPLES <= len(pack.samples)
    assert not any(batch.dropped_rows for batch in batches)
