# @package _global_
# Every baseline beside the paper's, and the overlap learner beside the model.
overflow: drop
model:
  tokenizer: meta-llama/Llama-3.1-8B  # read by the overlap learner alone
hydra:
  sweeper:
    params:
      model: llama3.1-8b,overlap
      dataset: sst2,amazon,hellaswag,winogrande
      cipher: bijective,nonbijective,nonbijective_matched,rekeyed,none
      seed: 0,1,2
