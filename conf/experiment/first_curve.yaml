# @package _global_
# `make run`: a learning curve of SmolLM2-135M, on a task whose every word is ciphered.
sampling: blocks
block_items: 10
limit: 120
hydra:
  sweeper:
    params:
      dataset: topics
      cipher: bijective,nonbijective,none
      shots: 1,4,16,64
