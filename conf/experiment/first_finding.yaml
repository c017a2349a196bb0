# @package _global_
# Does SmolLM2-135M learn a cipher from the demo sentences?
# The size comes from 40 trials of seed 1, whose strict reading gain was 0.17 with a deviation of 0.11. Even at
# 0.14 and 0.14, the ends of their intervals, 10 trials have 80% power.
defaults:
  - override /study: decipher

hydra:
  sweeper:
    params:
      study.context_tokens: 500
      study.query_tokens: 500
      limit: 10
