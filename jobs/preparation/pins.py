"""Pin the shards of a recipe, and compute the digests that a resume compares."""

import itertools

from triveni.pipeline.audio import augmentation_audio
from triveni.pipeline.prep.directory import Inventory, Lexicon, Pins, PrepDirectory
from triveni.pipeline.prep.shard_selection import select_shards
from triveni.pipeline.settings import CorpusSettings
from triveni.pipeline.source_errors import STREAMS
from triveni.storage.store import compute_sha256, to_json_bytes


def compute_data_digests(pins: Pins, prep: PrepDirectory) -> dict[str, str]:
    """Digest everything that determines the batches. The keys are stored in checkpoints."""
    tokenizers = {
        f"the {script} tokenizer": compute_sha256(data)
        for script, data in prep.read_tokenizers().items()
    }
    records = {
        "the exclusion list": prep.compute_exclusion_digest(),
        "the loanword lexicon": compute_sha256(to_json_bytes(prep.load_record(Lexicon).languages)),
    }
    audio = augmentation_audio.compute_bundle_digests(prep.store)
    return compute_pin_digests(pins) | tokenizers | records | audio


def compute_pin_digests(pins: Pins, *, is_legacy: bool = False) -> dict[str, str]:
    """Digest each source's shard list. `is_legacy` selects the shard ids of prep format 1."""
    return {
        f"the data of {kind}.{name}.files": compute_sha256(
            to_json_bytes([(s.name, s.legacy_id if is_legacy else s.content_id) for s in shards])
        )
        for kind, sources in vars(pins).items()
        for name, shards in sources.items()
    }


def pin_shards(recipe: CorpusSettings, inventory: Inventory) -> Pins:
    """Select enough shards for each stream's `hours`, and all shards of each held-out set."""
    held_out = {
        kind: {
            name: [*itertools.chain(*source.get_joined_shards())]
            for name, source in sources.items()
        }
        for kind, sources in inventory.sources.items()
        if kind != STREAMS
    }
    return Pins(select_shards(recipe.streams, inventory.sources[STREAMS], recipe.seed), **held_out)
