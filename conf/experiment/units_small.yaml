# @package _global_
# Ciphers of whole words and of letters on two cores.
shots: 10
limit: 40
hydra:
  sweeper:
    params:
      model: smollm2-135m,overlap
      dataset: sst2
      cipher.unit: word,letter
      cipher: bijective,nonbijective
