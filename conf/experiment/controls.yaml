# @package _global_
# Every baseline beside the paper's, the overlap learner beside the model, and a fresh key for each item.
overflow: drop
model:
  tokenizer: meta-llama/Llama-3.1-8B  # read by the overlap learner alone
cipher:
  key: per_item
hydra:
  sweeper:
    params:
      model: llama3.1-8b,overlap
      dataset: sst2,amazon,hellaswag,winogrande
      cipher: bijective,nonbijective,nonbijective_matched,rekeyed,none
      seed: 0,1,2
