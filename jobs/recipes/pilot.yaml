# The first stage: Hindi, Tamil, Kannada and English, 620 planned hours.
streams:
  - {corpus: indicvoices, language: hi, hours: 100}
  - {corpus: indicvoices, language: ta, hours: 113}
  - {corpus: indicvoices, language: kn, hours: 80}
  - {corpus: kathbath, language: hi, hours: 30}
  - {corpus: kathbath, language: [ta, kn], hours: 25}
  - {corpus: vaani, language: hi, hours: 70}
  - {corpus: vaani, language: ta, hours: 12}
  - {corpus: vaani, language: kn, hours: 45}
  - {corpus: vaani, language: en, hours: 14}
  - {corpus: librispeech, hours: 30}
  - {corpus: peoples_speech, hours: 30}
  - {corpus: voxpopuli, hours: 26}
  - {corpus: vaani, language: hi, hours: 12, code_mixed_only: true}
  - {corpus: vaani, language: kn, hours: 8, code_mixed_only: true}
  - {name: negatives, language: none, corpus: noise, files: synthetic://noise/none/train, hours: 0.5}

eval:
  - corpus: kathbath
    language: [hi, ta, kn]
    split: [clean-known, clean-unknown, noisy-known, noisy-unknown]
  - {corpus: indicvoices, language: [hi, ta, kn], split: valid}
  - {corpus: vaani, language: [hi, ta, kn, en], split: test, hours: 3}
  - {corpus: indiccontext, language: hi, split: test}
  - {corpus: mucs, language: hi, split: [test, blind]}
  - {corpus: librispeech, split: [test-clean, test-other]}
  - {corpus: voxpopuli, split: test}
  - {corpus: voxpopuli, split: accented, hours: 5}
  - {corpus: svarah}
  - {corpus: lahaja}
  - {corpus: vaani_benchmark}
  - {corpus: fleurs, language: [hi, ta, kn, en], split: dev}
  - {name: negatives, language: none, corpus: noise, files: synthetic://noise/none/test}
# The full run starts from these weights, so its evaluation speakers are excluded here too.
also_exclude: [{eval_of: full_warm}]
# With access to these, set drop_eval to [].
drop_eval: [lahaja/hi/test, vaani_benchmark/hi/test, mucs/hi/blind]

mixture:
  max_passes: 15
  shares: {hi: {max: 0.25}, cs: {min: 0.08}, none: 0.02}
augment:
  probability: 0.5
  weights:
    {noise: 0.25, babble: 0.2, reverb: 0.175, reverb_noise: 0.175, speed: 0.15, narrowband: 0.05}
  snr_db: [5, 20]
  rt60_seconds: [0.3, 0.9]
  rooms: 128
  speeds: [0.9, 1.1]
  codec_probability: 0.15
  codecs: [gsm, opus, amr]
data: {pack_frames: 2016, shuffle_seconds: 1800}
dev: {fraction: 0.02, min_hours: 0.5, max_hours: 2}
tokenizer: {pieces: 768, pieces_by_script: {devanagari: 1024, latin: 1024}}
train:
  steps: 7423
  packs_per_step: 16  # 32,256 frames.
  lr: 1.83e-3
  final_lr_factor: 0.05
  warmup_steps: 300
  weight_decay: 0.001
  clip_norm: 1.0
  loss: {ctc: 0.85, phonetic: 0.3, utterance_lid: 0.1, frame_lid: 0.1}
  masking: {time_masks_per_100_frames: 2, time_width: 10, feature_masks: 2, feature_width: 64}
host:
  device: cuda
  precision: bfloat16
  checkpoint_steps: 500
  checkpoint_minutes: 10
  dev_steps: 1000
