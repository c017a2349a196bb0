# @package _global_
# Fewer held-out examples, for two cores.
defaults:
  - /method/task_vector
  - _self_

method: {held_out: 8}
