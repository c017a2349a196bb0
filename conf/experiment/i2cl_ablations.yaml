# @package _global_
# The ablations of I2CL (Li et al. 2025), one change at a time.
defaults:
  - override /method: i2cl
  - override /cipher: none

limit: 500
balanced_test: true
scoring: first_token
dataset:
  template: i2cl
  carve_test: ${oc.select:preset.carved.${dataset.name},null}
preset:
  carved: {hate_speech18: 5000}  # about half, as in the paper; 1,000 rows hold too few of its rare class
  case: whole
  cases:
    whole: {}
    attention: {modules: attention}
    mlp: {modules: mlp}
    block: {modules: block}
    early: {layers: early}
    middle: {layers: middle}
    late: {layers: late}
    first: {positions: first}
    last: {positions: last}
    random: {positions: random}
    add: {formula: add}
    no_noise: {noise: 0}
    random_labels: {demonstrations: random_labels}
    shuffled_words: {demonstrations: shuffled_words}
    no_template: {demonstrations: no_template}
method:
  modules: ${oc.select:preset.cases.${preset.case}.modules,both}
  layers: ${oc.select:preset.cases.${preset.case}.layers,all}
  positions: ${oc.select:preset.cases.${preset.case}.positions,all}
  formula: ${oc.select:preset.cases.${preset.case}.formula,mix}
  noise: ${oc.select:preset.cases.${preset.case}.noise,0.001}
  demonstrations: ${oc.select:preset.cases.${preset.case}.demonstrations,intact}
hydra:
  sweeper:
    params:
      model: llama2-7b
      dataset: sst2,sst5,trec,agnews,subj,hate_speech18,dbpedia,emoc,mr
      preset.case: whole,attention,mlp,block,early,middle,late,first,last,random,add,no_noise,random_labels,shuffled_words,no_template
      seed: 0,1,2,3,4
