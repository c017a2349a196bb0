# @package _global_
# Having read ciphered text, does the model predict more of it better under the same key?
study:
  _target_: icl_lab.studies.decipher.study.Decipher
  context_tokens: 700  # of ciphered text that the model reads first
  query_tokens: 300  # of other texts, which it then predicts
  neighbours: both  # which neighbours a substitute keeps in the context: both | before | after | neither
  ablate: none  # attention heads to knock out: none | induction | random
  head_share: 0.05  # how many, as a share of all heads

shuffle: 0.5
limit: 32  # trials
