# The data of full_warm, in one stage, with a reader whose bounded look-ahead supports streaming.
extends: full_warm
model: {variant: reader+live}
# With no pilot, the Devanagari tokenizer is trained on Marathi as well as Hindi.
warm_start: {pilot: null, keep_tokenizers: null}
tokenizer: {balance: 0.5}
# Typical values for a Transformer of this size trained from scratch. They have not been tuned.
train:
  lr: 7.0e-4
  head_lr_factor: 1
  final_lr_factor: 0.05
  warmup_steps: 1500
  weight_decay: 0.01
