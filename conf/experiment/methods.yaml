# @package _global_
# The table of I2CL (Li et al. 2025): Llama-2-7B, nine tasks, five demonstrations per class, five seeds.
shots_per_class: ${dataset.per_class}
limit: 500
balanced_test: true
scoring: first_token
dataset:
  carve_test: ${oc.select:preset.carved.${dataset.name},null}
preset:
  carved: {hate_speech18: 5000}  # about half, as in the paper; 1,000 rows hold too few of its rare class
hydra:
  sweeper:
    params:
      model: llama2-7b
      dataset: sst2,sst5,trec,agnews,subj,hate_speech18,dbpedia,emoc,mr
      dataset.template: i2cl
      cipher: none
      method: zero_shot,icl,i2cl,noise_vector,task_vector,icv,label_anchor,prompt_tuning,lora,ia3
      seed: 0,1,2,3,4
