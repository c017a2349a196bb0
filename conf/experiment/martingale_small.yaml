# @package _global_
# The martingale checks on two cores.
defaults:
  - override /study: martingale

limit: 100
hydra:
  sweeper:
    params:
      study.data: bernoulli,gaussian,words
      shots: 12,24
