# Uniform labels in the demonstrations, scored against the truth: task recognition.
_target_: icl_lab.prompts.labels.Random
