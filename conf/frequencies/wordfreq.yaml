# Word frequencies from the wordfreq package; needs no download.
_target_: icl_lab.prompts.frequencies.Wordfreq
language: en  # a language code, such as de
