# The pretrained tower on model-written sentences synthesized by espeak-ng.
# It needs no GPU and no dataset.
extends: small
streams:
  - {name: hindi, language: hi, files: synthetic://espeak/hi/train}
  - {name: tamil, language: ta, files: synthetic://espeak/ta/train}
  - {name: english, language: en, files: synthetic://espeak/en/train}
  - {name: code-mixed, language: hi, files: synthetic://espeak/hi+en/train}
eval:
  - {name: hindi, language: hi, files: synthetic://espeak/hi/test}
  - {name: tamil, language: ta, files: synthetic://espeak/ta/test}
  - {name: english, language: en, files: synthetic://espeak/en/test}
  - {name: code-mixed, language: hi, files: synthetic://espeak/hi+en/test}
data: {pack_frames: 512, shuffle_seconds: 600}
dev: {min_hours: 0.01, max_hours: 0.01}
tokenizer: {units: learned, pieces: 160}
augment: {probability: 0}
model: {variant: v4+lid}
train: {steps: 250, warmup_steps: 20}
host: {examples: 3}
