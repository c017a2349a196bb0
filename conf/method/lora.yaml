# @package _global_
# LoRA on queries and values, trained on the demonstrations.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.adapters.Lora
  epochs: 20
  lr: 0.001
  weight_decay: 0.001
  batch_size: 2
  warmup: 0
  rank: 8  # the rank of the update
  alpha: 32  # the update is scaled by alpha / rank
