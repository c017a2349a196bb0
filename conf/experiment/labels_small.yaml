# @package _global_
# The label interventions on two cores. A block's demonstrations are read once.
defaults:
  - labels
  - _self_

sampling: blocks
block_items: 12
limit: 240
hydra:
  sweeper:
    params:
      model: smollm2-135m,smollm2-360m
      dataset: sst2
      shots: 8,32
      seed: 100
