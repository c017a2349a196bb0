# @package _global_
# I2CL with standard normal noise in place of the context vector.
defaults:
  - i2cl
  - _self_

method:
  _target_: icl_lab.methods.i2cl.NoiseVector
