"""Linear CTC probes on every layer of a frozen encoder.

Axes: T frames, L layers, D model width, K classes, U utterances, S frames of the longest one.
"""
