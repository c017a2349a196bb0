# @package _global_
# ICL ciphers: shuffle rates from 0 to 1.
defaults:
  - paper_models
  - _self_

hydra:
  sweeper:
    params:
      model: llama3.1-8b
      shuffle: 0,0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1
