"""Tiny randomly initialized speech encoders, saved in the Transformers format."""

import torch
import transformers as tf

ENCODER_DIMENSIONS = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}


def _build_parakeet():
    encoder = ENCODER_DIMENSIONS | {"subsampling_conv_channels": 4}
    config = tf.ParakeetCTCConfig(encoder_config=encoder, vocab_size=4, pad_token_id=3)
    return tf.ParakeetForCTC(config), tf.ParakeetFeatureExtractor()


def _build_w2v_bert():
    config = tf.Wav2Vec2BertConfig(**ENCODER_DIMENSIONS)
    return tf.Wav2Vec2BertModel(config), tf.SeamlessM4TFeatureExtractor()


def _build_whisper():
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    dimensions = {f"{part}_{k}": n for part in ("encoder", "decoder") for k, n in sizes.items()}
    config = tf.WhisperConfig(d_model=16, max_source_positions=150, **dimensions)
    return tf.WhisperModel(config), tf.WhisperFeatureExtractor(chunk_length=3)


def save_encoder(directory, architecture):
    """Save a seeded model and its feature extractor, and return `directory` as a string."""
    torch.manual_seed(0)
    builders = {"parakeet": _build_parakeet, "w2v-bert": _build_w2v_bert, "whisper": _build_whisper}
    for component in builders[architecture]():
        component.save_pretrained(directory)
    return str(directory)
