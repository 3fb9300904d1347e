"""Transcribe evaluation sets on Ray actors, and cache the hypotheses in the output directory.

Sets are split into blocks at fixed indices. A block's file name is a digest of all of its inputs,
so each block is transcribed once, regardless of the worker count and of interruptions.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triveni.jobs.config.recipe import HostSettings
from triveni.jobs.evaluation import conditions
from triveni.jobs.evaluation.actor_pool import ModelActorPool
from triveni.jobs.evaluation.eval_sets import EvalItem, EvalSet, read_item_audio
from triveni.jobs.evaluation.systems import AsrSystem, SystemOutput, TranscribeBatchFn
from triveni.jobs.runtime.progress import open_progress_bar
from triveni.jobs.runtime.waiting import Waiter
from triveni.model.settings import Compute
from triveni.pipeline.text.scripts import NON_SPEECH
from triveni.storage.store import Store, compute_sha256, to_json_bytes

OUTPUTS_FORMAT_VERSION = 1
CLIPS_PER_BLOCK = 32
MIN_CLIPS_TO_COMPILE = 1000


@dataclass(frozen=True)
class EvalBlock:
    """Up to CLIPS_PER_BLOCK consecutive items in one condition: the unit of work and of caching."""

    language: str
    condition: str
    items: Sequence[EvalItem]
    digest: str

    def get_output_file(self, output_directory: Store, fingerprint: str) -> Store:
        """Return the block's hypothesis file for the system variant with this `fingerprint`."""
        variant_digest = compute_sha256(fingerprint.encode())[:16]
        return output_directory / f"outputs/{variant_digest}/{self.digest}.jsonl"


def split_into_blocks(eval_set: EvalSet, condition: str) -> Iterator[EvalBlock]:
    """Yield the set's blocks. Non-speech has only CLEAN blocks, since babble would add speech."""
    if eval_set.language == NON_SPEECH and condition != conditions.CLEAN:
        return
    inputs = [OUTPUTS_FORMAT_VERSION, eval_set.content_digest, eval_set.language, condition]
    for items in itertools.batched(eval_set.items, CLIPS_PER_BLOCK):
        digest = compute_sha256(to_json_bytes([*inputs, [item.id for item in items]]))[:24]
        yield EvalBlock(eval_set.language, condition, items, digest)


def read_outputs(
    output_directory: Store, fingerprint: str, blocks: Sequence[EvalBlock]
) -> list[SystemOutput]:
    """Read the cached outputs of `blocks` for the system variant with this `fingerprint`."""
    files = (block.get_output_file(output_directory, fingerprint) for block in blocks)
    return [SystemOutput(r["text"], r["language"]) for file in files for r in file.read_jsonl()]


class EvaluationActor:
    """A Ray actor that loads `system` on first use and transcribes one block per call."""

    def __init__(
        self, system: AsrSystem, compute: Compute, allow_compilation: bool, output_directory: Store
    ) -> None:
        self._system, self._compute = system, compute
        self._allow_compilation, self._output_directory = allow_compilation, output_directory
        self._transcribe_batch: TranscribeBatchFn | None = None

    def transcribe_block(self, block: EvalBlock) -> None:
        """Transcribe `block`, and write one output file per system variant."""
        self._transcribe_batch = self._transcribe_batch or self._system.load_transcriber(
            self._compute, allow_compilation=self._allow_compilation
        )
        ids = [item.id for item in block.items]
        clips = conditions.apply_condition(block.condition, read_item_audio(block.items), ids)
        results = self._transcribe_batch(clips, block.language)
        for fingerprint, outputs in zip(self._system.variants.values(), results, strict=True):
            pairs = zip(block.items, outputs, strict=True)
            lines = (item.id_fields | output._asdict() for item, output in pairs)
            block.get_output_file(self._output_directory, fingerprint).write_jsonl(lines)


def transcribe_missing_blocks(
    system: AsrSystem,
    blocks: Sequence[EvalBlock],
    output_directory: Store,
    host: HostSettings,
    waiter: Waiter,
) -> None:
    """Transcribe the blocks that have no cached output for some variant of `system`.

    `host.trainers` is the number of actors. The default is one per free GPU, or per node on CPU.
    """
    cache_directory, fingerprints = output_directory / "outputs", system.variants.values()
    cached = {str(cache_directory / name) for name in cache_directory.list_file_sizes()}
    pending = [
        block
        for block in blocks
        if {str(block.get_output_file(output_directory, f)) for f in fingerprints} - cached
    ]
    if not pending:
        return
    arguments = {
        "system": system,
        "output_directory": output_directory,
        "allow_compilation": len(blocks) * CLIPS_PER_BLOCK >= MIN_CLIPS_TO_COMPILE,
    }
    tasks = {f"block {block.digest}": block for block in pending}
    title = f"Transcribing with {next(iter(system.variants))}"
    with open_progress_bar(title, len(blocks), len(blocks) - len(tasks)) as advance:
        pool = ModelActorPool(EvaluationActor, arguments, host, waiter)
        pool.run_tasks("transcribe_block", tasks, lambda: advance(""))
