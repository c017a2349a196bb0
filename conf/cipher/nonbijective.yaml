# The paper's baseline: a fresh draw for each occurrence, from any frequency band.
_target_: icl_lab.prompts.ciphers.NonBijective
