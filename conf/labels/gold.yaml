# The true labels.
_target_: icl_lab.prompts.labels.LabelMap
