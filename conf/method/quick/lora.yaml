# @package _global_
# Shortened for two cores, and not tuned.
defaults:
  - /method/lora
  - _self_

method: {epochs: 3}
