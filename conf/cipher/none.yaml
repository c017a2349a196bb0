# The ciphered arms' demonstrations, unciphered.
_target_: icl_lab.prompts.ciphers.Cipher
