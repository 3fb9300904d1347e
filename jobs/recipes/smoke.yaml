# Runs every stage in seconds, offline, with a tiny random tower and tones instead of speech.
streams:
  - {name: hindi, language: hi, files: synthetic://tones/hi/train}
  - {name: english, language: en, files: synthetic://tones/en/train}
eval:
  - {name: hindi, language: hi, files: synthetic://tones/hi/test}
data: {pack_frames: 256, max_seconds: 10, shuffle_seconds: 60}
tokenizer: {pieces: 128}
model: {tower: {name: "random:tiny"}, adapter_rank: 8, lid_width: 16}
train: {steps: 12, packs_per_step: 2, lr: 3.0e-3, warmup_steps: 2}
language_model: false
host: {compile: false, block_rows: 16, checkpoint_steps: 5, dev_steps: 6}
