# @package _global_
# ICL ciphers: 8B against 70B.
defaults:
  - paper_models
  - _self_

hydra:
  sweeper:
    params:
      model: llama3.1-8b,llama3.1-70b
      dataset: sst2,amazon
