# @package _global_
# The martingale checks at the scale of Falck, Wang and Holmes 2024.
defaults:
  - override /study: martingale

preset:
  level: middle
  means:
    bernoulli: {low: 0.3, middle: 0.5, high: 0.7}
    gaussian: {low: -1, middle: 0, high: 1}
    words: {low: null, middle: null, high: null}
study:
  mean: ${preset.means.${study.data}.${preset.level}}
hydra:
  sweeper:
    params:
      model: llama3.1-8b
      study.data: bernoulli,gaussian,words
      preset.level: low,middle,high
      shots: 20,50,100,200,400
