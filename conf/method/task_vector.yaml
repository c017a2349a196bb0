# @package _global_
# One layer's state after the demonstrations replaces the query's.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.vectors.TaskVector
  held_out: 32  # pool examples on which the layer is chosen
