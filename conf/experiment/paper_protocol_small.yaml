# @package _global_
# The authors' protocol on two cores, with wordfreq in place of Wikipedia.
retokenize: true
paired: false
scoring: generate
parse: substring
dataset: {template: authors}
cipher: {single_characters: true, key: per_seed}
shots: 10
limit: 40
hydra:
  sweeper:
    params:
      dataset: sst2
      cipher: bijective,nonbijective
