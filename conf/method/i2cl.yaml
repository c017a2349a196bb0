# @package _global_
# The demonstrations become a context vector, mixed into the residual stream.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.i2cl.I2CL
  epochs: 100  # passes over the demonstrations
  lr: 0.01  # AdamW's rate, before its cosine decay
  warmup: 0.05  # share of the steps over which the rate rises
  weight_decay: 0.001  # AdamW's weight decay
  batch_size: 2  # demonstrations in one step
  initial_lambda: 0.1  # the context vector's weight before calibration
  noise: 0.001  # noise while calibrating, as a multiple of each output's norm
  coefficients: null  # an earlier run's folder: use its coefficients, and don't calibrate
  read_at: line_break  # where a demonstration's outputs are read: line_break (behind its label) | label

  # The paper's ablations.
  modules: both  # whose outputs are read and changed: both | attention | mlp | block
  layers: all  # in which layers: all, or the early | middle | late third
  positions: all  # at which positions of the query: all | first | last | random
  formula: mix  # mix (lambda * v + beta * h) | add (h + lambda * v)
  demonstrations: intact  # what the vector is read from: intact | random_labels | shuffled_words | no_template
