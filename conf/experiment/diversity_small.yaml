# @package _global_
# Task diversity on two cores.
defaults:
  - override /study: regression

study:
  function: noisy_linear
  noise: 0.1
  dims: 3
  points: 8
  heads: 2
  steps: 5000
  lr: 0.003
  curriculum: 0
  shifts: []
limit: 512
hydra:
  sweeper:
    params:
      study.tasks: 2,4,8,16,32,128,null
