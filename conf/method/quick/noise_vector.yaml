# @package _global_
# Calibrated as quick/i2cl is.
defaults:
  - /method/noise_vector
  - _self_

method: {epochs: 8, lr: 0.08, initial_lambda: 0}
