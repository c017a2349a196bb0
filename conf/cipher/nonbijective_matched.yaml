# A fresh draw for each occurrence, from the token's own frequency band.
_target_: icl_lab.prompts.ciphers.NonBijectiveMatched
