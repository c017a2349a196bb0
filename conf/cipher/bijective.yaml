# One key for demonstrations and query: learnable.
_target_: icl_lab.prompts.ciphers.Bijective
