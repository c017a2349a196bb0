# @package _global_
shots: 2
hydra:
  sweeper:
    params:
      model: mine
      dataset: kettles
      cipher: bijective,collapse
