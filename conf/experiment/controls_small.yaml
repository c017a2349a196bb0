# @package _global_
# The controls on two cores.
shots: 10
limit: 80
hydra:
  sweeper:
    params:
      model: smollm2-135m,overlap
      dataset: sst2
      cipher: bijective,nonbijective,nonbijective_matched,rekeyed
