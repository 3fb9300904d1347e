"""Waveform augmentation on the trainer's device, before log-mel extraction.

The pipeline samples each row's effect. All other random values derive from the effect's seed on
the host, so the device needs no generator and the host never synchronizes with it.

Axes: U utterances, S samples of the longest one, T frames, F samples of a frame, R filter taps.
"""
