# @package _global_
# The query attends only to the template and labels of the demonstrations.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.in_context.LabelAnchor
