# @package _global_
# The demonstrations become a context vector, mixed into the residual stream.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.i2cl.I2CL
  epochs: 100
  lr: 0.01
  weight_decay: 0.001
  batch_size: 2
  initial_lambda: 0.1
  noise: 0.001  # times each output's norm, while calibrating
  coefficients: null  # an earlier run's folder: use its coefficients, and don't calibrate
