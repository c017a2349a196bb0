# Counted from a UTF-8 text file.
_target_: icl_lab.prompts.frequencies.TextFile
path: ???  # the text file
