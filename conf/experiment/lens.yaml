# @package _global_
# The logit lens of the cipher paper: 30 words, 15 demonstrations each, read as its authors' code reads them.
defaults:
  - override /study: lens

study:
  final_norm: false
  decode: inputs
  baseline_token: absent

hydra:
  sweeper:
    params:
      model: llama3.1-8b
      dataset: amazon
      cipher: bijective,nonbijective
      seed: 0,1,2
