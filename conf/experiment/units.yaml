# @package _global_
# Ciphers of whole words and of letters, beside tokens.
defaults:
  - paper_models
  - _self_

hydra:
  sweeper:
    params:
      model: llama3.1-8b
      dataset: sst2,amazon
      cipher.unit: token,word,letter
