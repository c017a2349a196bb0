# @package _global_
# ICL ciphers: base against instruct, on the same raw prompts.
defaults:
  - paper_models
  - _self_

hydra:
  sweeper:
    params:
      model: llama3.1-8b,llama3.1-8b-instruct
      dataset: sst2,amazon
