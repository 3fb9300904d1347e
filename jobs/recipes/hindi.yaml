# A Hindi model with a reader, a native and a mixed output, and a language model.
# Its learning rates, step counts and stream weights are not tuned.
streams: &streams
  # These transcripts gloss English words, or write them in Latin script.
  - {corpus: indicvoices, language: hi}
  - {corpus: vaani, language: hi}
  - {corpus: mucs, language: hi, weight: 2}
  # These transcripts write English words in Devanagari.
  - {corpus: kathbath, language: hi, weight: 2, native_only: true}
  - {corpus: shrutilipi, language: hi, hours: 500, native_only: true}  # Mined transcripts.
  - {corpus: gramvaani, weight: 2, native_only: true}
  - {corpus: mucs_hindi, weight: 0.5, native_only: true}  # It repeats 4,506 sentences.
  - {corpus: fleurs, language: hi, native_only: true}

eval:
  - {corpus: vistaar, split: [commonvoice, fleurs, indictts, mucs, kathbath, gramvaani], rule: vistaar}
  - {corpus: indicvoices, language: hi, split: valid}
  - {corpus: lahaja}
  - {corpus: vaani_benchmark, rule: vaani}

model: {variant: dual, unfrozen_layers: 2, output_width: 512}
tokenizer: &tokenizer {units: gemma, pieces_by_script: {devanagari: 10537, latin: 12557}}
augment: &augment
  probability: 0.5
  rooms: 0
  codec_probability: 0.15
  noise_folders: [archive://musan/noise, archive://musan/music]
  impulse_folders: [archive://rirs/simulated]
data: &data {max_seconds: 30, pack_frames: 2048}
dev: &dev {min_hours: 2, max_hours: 2}
train:
  steps: 30000
  packs_per_step: 16  # 32,768 frames.
  lr: 3.0e-4
  tower_lr_factor: 0.05
  warmup_steps: 500
  weight_decay: 0.01

warm_start:
  # The first stage freezes the tower, so that gradients from an untrained reader cannot degrade it.
  pilot:
    streams: *streams
    model: {unfrozen_layers: 0}
    tokenizer: *tokenizer
    augment: *augment
    data: *data
    dev: *dev
    train: {steps: 6000, packs_per_step: 16, lr: 5.0e-4, warmup_steps: 1000, weight_decay: 0.01}

host: {device: cuda, precision: bfloat16}
