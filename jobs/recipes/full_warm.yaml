# The full run: 11 Indian languages and English, 5,504 planned hours.
streams:
  - {corpus: indicvoices, language: [bn, te, ml, mr, pa, or, ur], hours: 300}
  - {corpus: indicvoices, language: gu, hours: 280}
  - {corpus: indicvoices, language: kn, hours: 160}
  - {corpus: indicvoices, language: [hi, ta], hours: 150}

  - {corpus: kathbath, language: [te, mr], hours: 150, weight: 2}
  - {corpus: kathbath, language: ml, hours: 140, weight: 2}
  - {corpus: kathbath, language: pa, hours: 130, weight: 2}
  - {corpus: kathbath, language: gu, hours: 120, weight: 2}
  - {corpus: kathbath, language: bn, hours: 90, weight: 2}
  - {corpus: kathbath, language: or, hours: 80, weight: 2}
  - {corpus: kathbath, language: ur, hours: 75, weight: 2}
  - {corpus: kathbath, language: ta, hours: 150, weight: 1.5}
  - {corpus: kathbath, language: kn, hours: 140, weight: 1.5}
  - {corpus: kathbath, language: hi, hours: 120, weight: 1.5}

  - {corpus: vaani, language: te, hours: 110}
  - {corpus: vaani, language: bn, hours: 100}
  - {corpus: vaani, language: [hi, kn], hours: 60}
  - {corpus: vaani, language: mr, hours: 40}
  - {corpus: vaani, language: or, hours: 30}
  - {corpus: vaani, language: ml, hours: 25}
  - {corpus: vaani, language: en, hours: 14}
  - {corpus: vaani, language: [pa, ta], hours: 12}
  - {corpus: vaani, language: gu, hours: 11}

  - {corpus: librispeech, hours: 120}
  - {corpus: peoples_speech, hours: 80}
  - {corpus: voxpopuli, hours: 60}

  - corpus: indicvoices
    language: [bn, te, ml, mr, gu, pa, or, ur, hi, ta]
    hours: 40
    code_mixed_only: true
  - {corpus: indicvoices, language: kn, hours: 60, code_mixed_only: true}
  - {corpus: vaani, language: hi, hours: 50, code_mixed_only: true}
  - {corpus: vaani, language: [kn, te], hours: 25, code_mixed_only: true}
  - {corpus: vaani, language: bn, hours: 15, code_mixed_only: true}
  - {corpus: vaani, language: mr, hours: 10, code_mixed_only: true}

  - {name: negatives, language: none, corpus: noise, files: synthetic://noise/none/train, hours: 0.5}

eval:
  - corpus: kathbath
    language: &indic [hi, mr, bn, pa, gu, or, ur, ta, te, kn, ml]
    split: [clean-known, clean-unknown, noisy-known, noisy-unknown]
  - {corpus: indicvoices, language: *indic, split: valid}
  - corpus: vaani
    language: &all [hi, mr, bn, pa, gu, or, ur, ta, te, kn, ml, en]
    split: test
    hours: 3
  - {corpus: indiccontext, language: [hi, mr, bn, gu, or, ur, te, ml], split: test}
  - {corpus: mucs, language: [hi, bn], split: test}
  - {corpus: librispeech, split: [test-clean, test-other]}
  - {corpus: voxpopuli, split: test}
  - {corpus: svarah}
  - {corpus: lahaja}
  - {corpus: vaani_benchmark}
  - {corpus: fleurs, language: *all, split: dev}
  - {name: negatives, language: none, corpus: noise, files: synthetic://noise/none/test}
# With access to these, set drop_eval to [] before the pilot starts.
drop_eval: [lahaja/hi/test, vaani_benchmark/hi/test]

warm_start:
  pilot: {extends: pilot}  # Trained first, unless --init-from names a run.
  keep_tokenizers: [devanagari, latin, tamil, kannada]
  new_script_bias: -2
  new_script_lr_factor: 3

mixture:
  max_passes: 10
  # Shares are normalized to sum to 1. If hi is below ur, Hindi is transcribed in Urdu's script.
  shares:
    {bn: 0.09, te: 0.09, ml: 0.09, pa: 0.08, mr: 0.075, gu: 0.075, or: 0.075, ur: 0.075,
     hi: 0.075, kn: 0.065, ta: 0.05, en: 0.04, cs: 0.15, none: 0.02}
augment:
  probability: 0.5
  weights:
    {reverb: 0.3, reverb_noise: 0.175, noise: 0.2, babble: 0.15, speed: 0.125, narrowband: 0.05}
  snr_db: [5, 20]
  rt60_seconds: [0.3, 0.9]
  rooms: 128
  speeds: [0.9, 1.1]
  codec_probability: 0.15
  codecs: [gsm, opus, amr]
data: {pack_frames: 1764, shuffle_seconds: 10800}
dev: {fraction: 0.01, min_hours: 0.5, max_hours: 1}
tokenizer: {pieces: 768, pieces_by_script: {devanagari: 1024, latin: 1024}}
train:
  steps: 13394
  packs_per_step: 32  # 56,448 frames, divided evenly among 1, 2, 4 or 8 GPUs.
  lr: 6.0e-4
  final_lr_factor: 0.083333  # The final learning rate is 5e-5.
  warmup_steps: 300
  weight_decay: 0.001
  clip_norm: 1.0
  loss: {ctc: 0.85, phonetic: 0.15, utterance_lid: 0.1, frame_lid: 0.2}
  masking: {time_masks_per_100_frames: 2, time_width: 10, feature_masks: 2, feature_width: 64}
host:
  device: cuda
  precision: bfloat16
  checkpoint_steps: 500
  checkpoint_minutes: 10
  dev_steps: 1000
