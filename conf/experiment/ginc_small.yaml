# @package _global_
# GINC on two cores: three depths, an LSTM, and the three ablations.
defaults:
  - override /study: ginc

preset:
  case: medium
  cases:
    shallow: {model: transformer, layers: 1, ablation: none}
    medium: {model: transformer, layers: 2, ablation: none}
    deep: {model: transformer, layers: 3, ablation: none}
    lstm: {model: lstm, layers: 1, ablation: none}
    one_concept: {model: transformer, layers: "${..medium.layers}", ablation: one_concept}
    random_transitions: {model: transformer, layers: "${..medium.layers}", ablation: random_transitions}
    unseen_concepts: {model: transformer, layers: "${..medium.layers}", ablation: unseen_concepts}
study:
  model: ${preset.cases.${preset.case}.model}
  layers: ${preset.cases.${preset.case}.layers}
  ablation: ${preset.cases.${preset.case}.ablation}
hydra:
  sweeper:
    params:
      preset.case: shallow,medium,deep,lstm,one_concept,random_transitions,unseen_concepts
