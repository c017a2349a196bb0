# @package _global_
# A language model is trained on a mixture of hidden Markov models. These sizes take minutes on two cores.
study:
  _target_: icl_lab.studies.ginc.study.Ginc
  vocabulary: 14
  entities: 3
  properties: 6
  concepts: 5
  permutations: 10  # mixed into each transition matrix
  ablation: none  # none | one_concept | random_transitions | unseen_concepts

  model: transformer  # transformer | lstm
  layers: 2
  width: 48
  heads: 4
  context: 112
  steps: 3000
  batch_size: 12
  lr: 0.003
  warmup: 0.05  # share of the steps over which the rate rises
  decay: linear  # linear | none

  # These and limit change the evaluation alone, and reuse the trained model.
  examples: [0, 1, 2, 4, 8]  # n
  lengths: [3, 5, 8, 10]  # k, the tokens in an example

limit: 500  # test prompts for each n and k
