# Meaningless labels, mapped afresh for each item: task learning.
_target_: icl_lab.prompts.labels.Abstract
symbols: numbers  # the kind of label: numbers | letters | symbols
