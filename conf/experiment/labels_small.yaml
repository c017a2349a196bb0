# @package _global_
# The label interventions on two cores. One set of demonstrations serves all items, and is read once.
defaults:
  - labels
  - _self_

sampling: balanced
limit: 50
hydra:
  sweeper:
    params:
      model: smollm2-135m,smollm2-360m
      dataset: sst2
      shots: 8,32
      seed: 0
