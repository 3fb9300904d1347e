"""The frozen audio tower of EmbeddingGemma 2, run on concatenated utterances.

The tower is causal, so a frame's position in its utterance is the only mask it needs, and a
packed utterance has the same states as it has alone.

Axes: T frames, D model width, H heads, C channels, F frequencies, R rows of a frame, W window.
"""
