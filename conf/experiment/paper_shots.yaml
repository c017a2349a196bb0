# @package _global_
# ICL ciphers: 5 to 50 shots.
defaults:
  - paper_models
  - _self_

hydra:
  sweeper:
    params:
      model: llama3.1-8b
      shots: 5,10,15,20,25,50
