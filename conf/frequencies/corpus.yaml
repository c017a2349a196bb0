# Counted from a column of any corpus that the datasets library loads.
_target_: icl_lab.prompts.frequencies.Corpus
source:
  path: ???
  name: null
  revision: null
split: train
column: text
documents: null  # read only the first so many
