# @package _global_
# paper_models as the authors' code runs it: Wikipedia frequencies, ciphered text tokenized again,
# demonstrations drawn for each arm, and ten generated tokens searched for a label.
defaults:
  - paper_models
  - override /frequencies: wikipedia
  - _self_

retokenize: true
paired: false
scoring: generate
