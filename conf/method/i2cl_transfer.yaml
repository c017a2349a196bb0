# @package _global_
# I2CL, calibrated again from a mixture of its own vector and coefficients with those of similar tasks.
defaults:
  - i2cl
  - _self_

method:
  _target_: icl_lab.methods.transfer.Transfer
  sources: ${output_dir}  # an output folder with finished method=i2cl runs on other tasks
  threshold: 0.8  # a task is mixed in if its mean coefficients have a higher cosine with this task's
  temperature: 0.5  # of the softmax that turns those cosines into weights
