# @package _global_
# IA3 on keys and values, trained on the demonstrations.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.adapters.Ia3
  epochs: 20
  lr: 0.03
  weight_decay: 0.001
  batch_size: 2
  warmup: 0
