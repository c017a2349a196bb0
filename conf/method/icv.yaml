# @package _global_
# Every state is turned towards the direction from inputs to their answered forms.
shots_per_class: ${dataset.per_class}
method:
  _target_: icl_lab.methods.vectors.InContextVector
  held_out: 32  # pool examples on which the strength is chosen
  strengths: [0.01, 0.03, 0.1, 0.3]  # the strengths to choose from
