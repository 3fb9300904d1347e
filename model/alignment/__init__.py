"""Forced alignment of a long recording with a loose transcript.

`aligner` has the entry point. It stores the network's `emissions`, finds `anchors` that locate the
`text` approximately, and runs `viterbi` in the overlapping windows of `search`. `timing` converts
emission frames to speech times, and `segmentation` groups the words into training segments.
"""
