# @package _global_
# Shortened for two cores, and not tuned.
defaults:
  - /method/ia3
  - _self_

method: {epochs: 3}
