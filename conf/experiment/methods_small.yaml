# @package _global_
# Every method on SmolLM2-135M: about an hour on one core.
shots_per_class: ${dataset.per_class}
limit: 60
balanced_test: true
scoring: first_token
hydra:
  sweeper:
    params:
      dataset: sst2,mr,subj,trec
      dataset.template: i2cl
      cipher: none
      method: zero_shot,icl,quick/i2cl,quick/noise_vector,quick/task_vector,quick/icv,label_anchor,quick/prompt_tuning,quick/lora,quick/ia3
      seed: 0,1,2
