# @package _global_
# The logit lens on two cores.
defaults:
  - override /study: lens

hydra:
  sweeper:
    params:
      dataset: sst2
      cipher: bijective,nonbijective
