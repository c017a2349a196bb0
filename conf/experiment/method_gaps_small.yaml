# @package _global_
# The cipher gap under each method on two cores.
shots_per_class: ${dataset.per_class}
limit: 60
hydra:
  sweeper:
    params:
      dataset: strings
      cipher: bijective,nonbijective
      method: icl,quick/i2cl,quick/noise_vector,quick/task_vector,quick/icv,label_anchor,quick/prompt_tuning,quick/lora,quick/ia3
