# @package _global_
# Fewer held-out examples, for two cores.
defaults:
  - /method/icv
  - _self_

method: {held_out: 8}
