# @package _global_
# paper_models as the authors' code runs it. docs/ciphers.md lists the differences.
defaults:
  - paper_models
  - override /frequencies: wikipedia
  - _self_

retokenize: true
paired: false
scoring: generate
parse: substring
dataset: {template: authors}
cipher: {single_characters: true}
