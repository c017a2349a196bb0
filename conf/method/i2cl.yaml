# @package _global_
# The demonstrations become a context vector, mixed into the residual stream.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.i2cl.I2CL
  epochs: 100  # passes over the demonstrations
  lr: 0.01  # AdamW's rate, before its cosine decay
  weight_decay: 0.001  # AdamW's weight decay
  batch_size: 2  # demonstrations in one step
  initial_lambda: 0.1  # the context vector's weight before calibration
  noise: 0.001  # noise while calibrating, as a multiple of each output's norm
  coefficients: null  # an earlier run's folder: use its coefficients, and don't calibrate
