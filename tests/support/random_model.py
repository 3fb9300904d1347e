"""A package with random heads, in which every parameter affects the output."""

import safetensors.torch
import torch

from triveni.model.heads.heads import Heads
from triveni.model.package.package import Package
from triveni.model.tower.weights import load_tower_weights
from triveni.pipeline.text.vocabulary import Vocabulary, train_tokenizer
from triveni.storage.store import Store


def create_english_heads(settings):
    """Return the tower weights, a vocabulary in which "a" is one piece, and untrained heads."""
    weights = load_tower_weights(settings.tower)
    words = dict.fromkeys(["a", "ab", "ac", "ad"], 100)
    vocabulary = Vocabulary({"latin": train_tokenizer("latin", words, 90)})
    return weights, vocabulary, Heads(settings, weights, vocabulary.piece_counts, 1)


def save_english_package(directory, weights, vocabulary, heads):
    """Save a package under `directory`, and return the package directory."""
    Package(
        settings=heads.settings,
        tower_fingerprint=weights.compute_fingerprint(),
        languages=("en",),
        tokenizers=vocabulary.models,
        weights=safetensors.torch.save(heads.state_dict()),
        step=1,
    ).save_to_directory(Store(str(directory / "package")))
    return directory / "package"


def save_random_model(directory, settings):
    """Save an English model with `settings` under `directory`, and return the package directory."""
    weights, vocabulary, heads = create_english_heads(settings)
    generator = torch.Generator().manual_seed(0)
    for parameter in heads.parameters():
        if not parameter.any():
            parameter.data.normal_(std=0.02, generator=generator)
    heads.output.script.bias.data[0] = -30  # Never emit a blank.
    return save_english_package(directory, weights, vocabulary, heads)
