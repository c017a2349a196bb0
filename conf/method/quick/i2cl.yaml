# @package _global_
# For a small model and little time. Chosen for SmolLM2-135M on pool examples of SST-2 and Subj.
defaults:
  - /method/i2cl
  - _self_

method: {epochs: 8, lr: 0.08, initial_lambda: 0}
