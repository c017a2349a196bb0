# @package _global_
# Learning curves in blocks, from 4 shots up to what the context holds.
sampling: blocks
overflow: drop
shuffle: 0.5
limit: 500
seed: 100
hydra:
  sweeper:
    params:
      model: smollm2-135m,smollm2-360m,smollm2-1.7b
      dataset: trec,sst2,agnews
      cipher: bijective,nonbijective
      shots: 4,16,64,128,512
