# The data of full_warm, with the model of small at full size: a streaming reader, and LoRA in
# every tower layer. Its learning rates are those of full_reader, and have not been tuned.
extends: full_reader
model: {variant: reader+live+lora}
