# @package _global_
# The cipher gap under each method, with the same shared demonstrations. `strings` has no prior knowledge
# to retrieve: only the demonstrations teach its classes.
shots_per_class: ${dataset.per_class}
limit: 500
hydra:
  sweeper:
    params:
      model: llama2-7b
      dataset: strings,sst2,trec,agnews
      cipher: bijective,nonbijective,rekeyed
      method: icl,i2cl,noise_vector,task_vector,icv,label_anchor,prompt_tuning,lora,ia3
      seed: 0,1,2,3,4
