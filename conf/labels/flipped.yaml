# Inverted labels in the demonstrations, scored against the truth. Two classes only.
_target_: icl_lab.prompts.labels.Flipped
rate: 1.0  # share of the demonstrations that is flipped
