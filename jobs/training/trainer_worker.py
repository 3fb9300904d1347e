"""The model, optimizer and dev set of one rank. The driver sends it each step and batch."""

import contextlib
import dataclasses
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import pynvml
import safetensors.torch
import torch
from torch import Tensor

from triveni.errors import InputError
from triveni.jobs.config.recipe import Recipe
from triveni.jobs.run_directory.checkpoints import Checkpoint
from triveni.jobs.runtime.tower_download import download_tower
from triveni.jobs.training.validation import DevClipScore, score_dev_clips
from triveni.model.augment.augmenter import Augmenter
from triveni.model.backend.device import Backend, choose_backend
from triveni.model.decoding.settings import Decoding
from triveni.model.heads.heads import Heads
from triveni.model.inference.recogniser import Recogniser
from triveni.model.network import Network
from triveni.model.package.package import Package
from triveni.model.settings import Compute
from triveni.model.tower.weights import load_tower_weights
from triveni.model.training.trainer import Trainer
from triveni.model.training.warm_start import load_parent_weights
from triveni.pipeline.audio import augmentation_audio
from triveni.pipeline.loader.pack_fetcher import PackFetcher
from triveni.pipeline.prep.directory import PrepDirectory, Summary
from triveni.pipeline.text.vocabulary import Vocabulary

GPU_UTILIZATION_INTERVAL_STEPS = 10


class TrainerWorker:
    """Trains one rank. Results contain no torch objects, so the driver need not import torch.

    The weights come from `resume_checkpoint`, or else `parent_package`, or else `recipe.seed`.
    """

    def __init__(
        self,
        rank: int,
        world_size: int,
        recipe: Recipe,
        prep: PrepDirectory,
        compute: Compute,
        total_steps: int,
        resume_checkpoint: Checkpoint | None,
        parent_package: Package | None,
        all_reduce: Callable[[Tensor], None] = lambda tensor: None,
    ) -> None:
        summary, vocabulary = prep.load_record(Summary), Vocabulary(prep.read_tokenizers())
        backend = choose_backend(
            compute,
            recorded=Backend(**resume_checkpoint.state.backend) if resume_checkpoint else None,
            packs_per_step=math.ceil(recipe.train.packs_per_step / world_size),
        )
        download_tower(recipe.model.tower)
        weights = load_tower_weights(recipe.model.tower)
        fingerprint = weights.compute_fingerprint()
        initial_package = resume_checkpoint.package if resume_checkpoint else parent_package
        if initial_package and initial_package.tower_fingerprint != fingerprint:
            raise InputError(
                f"model.tower has changed: {recipe.model.tower.name} has other weights than "
                f"{initial_package.settings.tower.name} had. Set model.tower.name to a copy of "
                "that tower."
            )
        heads = Heads(
            recipe.model, weights, vocabulary.piece_counts, len(summary.languages), recipe.seed
        )
        self._fresh_scripts: tuple[str, ...] = ()
        if resume_checkpoint:
            heads.load_state_dict(safetensors.torch.load(resume_checkpoint.package.weights))
            self._fresh_scripts = resume_checkpoint.state.fresh_scripts
        elif parent_package:
            bias = recipe.warm_start.new_script_bias
            self._fresh_scripts = load_parent_weights(
                heads, parent_package, vocabulary.models, summary.languages, bias
            )
        network = Network(weights, heads, backend)

        hours: dict[str, float] = defaultdict(float)
        for stream in recipe.streams:
            hours[stream.language] += summary.streams[stream.name].seconds / 3600
        lr_factor = recipe.warm_start.new_script_lr_factor
        self.trainer = Trainer(
            network,
            recipe.train,
            language_hours=[hours[language] for language in summary.languages],
            total_steps=total_steps,
            seed=recipe.seed,
            augmenter=build_augmenter(recipe, prep, network.device),
            script_lr_factors=dict.fromkeys(self._fresh_scripts, lr_factor),
            all_reduce=all_reduce,
        )
        if resume_checkpoint:
            optimizer_state = safetensors.torch.load(resume_checkpoint.optimizer_state)
            self.trainer.optimizer.load_state_dict(optimizer_state)
            self.trainer.average.restore_iterates(optimizer_state)
        self._recipe, self._vocabulary = recipe, vocabulary
        self._fetcher = PackFetcher(recipe.data.pack_frames, rank, world_size)
        self._dev_files = prep.get_clip_files(summary.dev)[rank::world_size]
        self._package = Package(
            settings=recipe.model,
            tower_fingerprint=fingerprint,
            languages=tuple(summary.languages),
            added_languages=summary.added,
            tokenizers=vocabulary.models,
            weights=b"",
            step=0,
        )

    def get_startup_info(self) -> tuple[dict[str, Any], tuple[str, ...]]:
        """Return the selected backend, and the scripts newly initialized by a warm start."""
        return dataclasses.asdict(self.trainer.network.backend), self._fresh_scripts

    def train_step(self, step: int, batch_refs: list[Any]) -> dict[str, Any]:
        """Train on this rank's packs of `batch_refs[0]`, and return the step's metrics.

        `batch_refs[1]` is the next batch, which is prefetched.
        """
        started_at = time.monotonic()
        first_pack_index, packs = self._fetcher.fetch_packs(*batch_refs)
        fetch_seconds = time.monotonic() - started_at
        result = self.trainer.run_step(step, packs, first_pack_index, self._fetcher.peek_next_packs)
        return {
            "loss": result.loss,
            **result.terms,
            "lr": result.lr,
            "grad_norm": result.grad_norm,
            "skipped": result.skipped,
            "fetch_seconds": fetch_seconds,
            "micro_batch_packs": self.trainer.micro_batch_packs,
        } | self._sample_gpu_utilization(step)

    def _sample_gpu_utilization(self, step: int) -> dict[str, int]:
        is_cuda = self.trainer.network.device.type == "cuda"
        if is_cuda and step % GPU_UTILIZATION_INTERVAL_STEPS == 0:
            with contextlib.suppress(pynvml.NVMLError):  # A MIG instance reports no utilization.
                return {"gpu_percent": torch.cuda.utilization()}
        return {}

    def serialize_state(self, step: int) -> tuple[Package, bytes]:
        """Return the package of `step`, with any averaged weights, and the optimizer state."""
        with self.trainer.average.apply_average() as iterates:
            weights = _serialize_tensors(self.trainer.network.heads.state_dict())
        package = dataclasses.replace(self._package, weights=weights, step=step)
        return package, _serialize_tensors(self.trainer.optimizer.state_dict() | iterates)

    def score_dev_set(self) -> list[DevClipScore]:
        """Score this rank's dev clips, without script rules, which would mask script errors."""
        trainer, languages = self.trainer, self._package.language_table
        pass_frames = (trainer.micro_batch_packs or 1) * self._recipe.data.pack_frames
        decoding = Decoding(script_rules=False)
        recogniser = Recogniser(
            trainer.network, self._vocabulary, languages, pass_frames, decoding=decoding
        )
        with trainer.average.apply_average():
            return score_dev_clips(recogniser, self._dev_files)


def build_augmenter(recipe: Recipe, prep: PrepDirectory, device: torch.device) -> Augmenter | None:
    """Build the on-device augmenter, or return None if `augment.probability` is 0."""
    settings = recipe.augment
    if not settings.probability:
        return None
    noises, impulses = augmentation_audio.load_augmentation_audio(settings, prep.store)
    return Augmenter(
        room_count=settings.rooms,
        rt60_seconds=settings.rt60_seconds,
        seed=recipe.seed,
        device=device,
        noise_clips=noises,
        impulse_responses=impulses,
    )


def _serialize_tensors(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu() for name, tensor in tensors.items()})
