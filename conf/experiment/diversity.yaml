# @package _global_
# Task diversity at the scale of Raventós et al. 2023.
defaults:
  - override /study: regression

study:
  function: noisy_linear
  noise: 0.25
  dims: 8
  points: 16
  layers: 8
  width: 128
  heads: 2
  steps: 500000
  batch_size: 256
  lr: 0.001
  warmup: 0.5
  curriculum: 0
  shifts: []
limit: 1024
hydra:
  sweeper:
    params:
      study.tasks: 2,8,32,128,512,2048,4096,8192,16384,32768,65536,262144,1048576,null
