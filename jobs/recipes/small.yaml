# The pretrained tower, sized for a few hours of speech on a CPU. Extend it with your streams.
data: {pack_frames: 1024, shuffle_seconds: 3600}
dev: {fraction: 0.03, min_hours: 0.05, max_hours: 0.25}
# Speed perturbation alone: 0.9, 1 and 1.1 times, about equally often.
augment:
  probability: 0.67
  weights: {speed: 1, noise: 0, babble: 0, reverb: 0, reverb_noise: 0, narrowband: 0}
tokenizer: {units: bpe, pieces: 144}
model:
  variant: reader+live+lora
  reader: {width: 256, blocks: 2, heads: 4}
train:
  epochs: 3
  lr: 1.0e-3
  head_lr_factor: 5
  reader_lr_factor: 2
  warmup_steps: 50
  average_fraction: 0.1
host: {cache_gb: 10, dev_steps: 400, checkpoint_minutes: 5}
