# @package _global_
# A language model is trained on a mixture of hidden Markov models. These sizes take minutes on two cores.
study:
  _target_: icl_lab.studies.ginc.study.Ginc
  vocabulary: 14  # tokens in the language
  entities: 3  # a hidden state is an entity and a property
  properties: 6  # properties of each entity
  concepts: 5  # hidden Markov models in the mixture
  permutations: 10  # permutation matrices mixed into each transition matrix
  ablation: none  # none | one_concept | random_transitions | unseen_concepts

  model: transformer  # transformer | lstm
  layers: 2  # depth of the model
  width: 48  # width of the model
  heads: 4  # attention heads
  context: 112  # tokens in a training sequence
  steps: 3000  # training steps
  batch_size: 12  # sequences in one step
  lr: 0.003  # Adam's rate
  warmup: 0.05  # share of the steps over which the rate rises
  decay: linear  # how the rate falls after the warm-up: linear | none

  # These and limit change the evaluation alone, and reuse the trained model.
  examples: [0, 1, 2, 4, 8]  # n, the numbers of examples to test
  lengths: [3, 5, 8, 10]  # k, the tokens in an example

limit: 500  # test prompts for each n and k
