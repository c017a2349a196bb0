# @package _global_
# method=icl shots=0 under one name, so that it can stand in a sweep over methods.
shots: 0
method:
  _target_: icl_lab.methods.in_context.InContext
