# The bijective demonstrations, and the query under another key.
_target_: icl_lab.prompts.ciphers.Rekeyed
