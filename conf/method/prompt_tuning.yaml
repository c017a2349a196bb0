# @package _global_
# Virtual tokens trained on the demonstrations.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.adapters.PromptTuning
  epochs: 50
  lr: 0.1
  weight_decay: 0.001
  batch_size: 4
  warmup: 0.05
  virtual_tokens: 1  # trained tokens in front of the query
