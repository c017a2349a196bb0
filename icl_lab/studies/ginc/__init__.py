"""`study=ginc`: in-context learning on a mixture of hidden Markov models (Xie et al. 2022)."""
