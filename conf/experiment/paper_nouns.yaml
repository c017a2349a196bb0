# @package _global_
# ICL ciphers: only nouns are ciphered.
defaults:
  - paper_models
  - _self_

cipher:
  words: nouns
hydra:
  sweeper:
    params:
      model: llama3.1-8b
      dataset: hellaswag,winogrande
