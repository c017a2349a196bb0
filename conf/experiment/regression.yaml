# @package _global_
# Function classes at the scale of Garg et al. 2022.
defaults:
  - override /study: regression

preset:
  longer: {linear: null, noisy_linear: null, sparse_linear: null, tree: true, net: true}
  is_longer: ${preset.longer.${study.function}}
study:
  dims: 20
  points: ${if_set:${preset.is_longer},101,41}
  layers: 12
  width: 256
  heads: 8
  steps: 500000
  lr: 0.0001
  warmup: 0
  decay: none
  curriculum: 2000
  first_dims: 5
  first_points: ${if_set:${preset.is_longer},26,11}
  more_points: ${if_set:${preset.is_longer},5,2}
  stride: ${if_set:${preset.is_longer},5,1}
limit: 1280
hydra:
  sweeper:
    params:
      study.function: linear,noisy_linear,sparse_linear,tree,net
