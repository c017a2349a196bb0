# The bijective query, after demonstrations in which equally frequent words have exchanged substitutes.
_target_: icl_lab.prompts.ciphers.Swapped
