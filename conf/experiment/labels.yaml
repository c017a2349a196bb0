# @package _global_
# Task recognition and task learning (Pan et al. 2023), with flipped and unrelated labels (Wei et al. 2023).
preset:
  templates: {gold: natural, random: natural, flipped: natural, abstract: minimal, unrelated: minimal}
dataset:
  template: ${preset.templates.${hydra:runtime.choices.labels}}
shuffle: 0
sampling: random
overflow: drop
hydra:
  sweeper:
    params:
      model: gptj-6b,llama3.1-8b,llama3.1-70b
      dataset: sst2,amazon
      cipher: none
      labels: gold,random,abstract,flipped,unrelated
      shots: 8,16,32
      seed: 0,1,2
