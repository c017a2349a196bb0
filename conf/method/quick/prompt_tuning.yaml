# @package _global_
# Shortened for two cores, and not tuned.
defaults:
  - /method/prompt_tuning
  - _self_

method: {epochs: 3}
