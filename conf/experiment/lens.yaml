# @package _global_
# The logit lens of the cipher paper: 30 words, 15 demonstrations each.
defaults:
  - override /study: lens

hydra:
  sweeper:
    params:
      model: llama3.1-8b
      dataset: amazon
      cipher: bijective,nonbijective
      seed: 0,1,2
