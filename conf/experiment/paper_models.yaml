# @package _global_
# ICL ciphers (Fang et al. 2025): four models by four data sets, each at its own rate, 20 shots.
overflow: drop  # the longest HellaSwag prompts can pass OLMo's 4,096 tokens
cipher:
  key: per_seed  # as in the paper, one key for all items
hydra:
  sweeper:
    params:
      model: llama3.1-8b,qwen2.5-7b,olmo-7b,gemma2-9b
      dataset: sst2,amazon,hellaswag,winogrande
      cipher: bijective,nonbijective
      seed: 0,1,2
