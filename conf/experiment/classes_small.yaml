# @package _global_
# The five function classes on two cores, briefly trained.
defaults:
  - override /study: regression

study:
  stride: 3
hydra:
  sweeper:
    params:
      study.function: linear,noisy_linear,sparse_linear,tree,net
