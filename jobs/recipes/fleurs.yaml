# A quick start on open data: FLEURS in all 12 languages. It needs no Hub token.
streams:
  - {corpus: fleurs, language: &all [hi, mr, bn, pa, gu, or, ur, ta, te, kn, ml, en]}
eval:
  - {corpus: fleurs, language: *all, split: test}
augment: {probability: 0.5}
data: {pack_frames: 1024, max_seconds: 30, shuffle_seconds: 3600}
dev: {fraction: 0.02, min_hours: 0.1, max_hours: 0.2}
tokenizer: {pieces: 256}
train:
  epochs: 10
  packs_per_step: 4
  lr: 1.0e-3
  head_lr_factor: 5
  warmup_steps: 200
host: {cache_gb: 40}
