"""Decode network outputs to words frame by frame, so that a recording may have any length.

Three script rules constrain every search, unless `Decoding.script_rules` is False:

- The word rule (`pieces`): a word has one script and never starts with a combining mark.
- The script mask (`language_tracking`): a frame allows only Latin and the most probable scripts.
- The Hindi/Urdu rule (`language_tracking`): Devanagari and Perso-Arabic are never both allowed.
"""
