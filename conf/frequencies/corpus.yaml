# Counted from a column of any corpus that the datasets library loads.
_target_: icl_lab.prompts.frequencies.Corpus
source:  # the arguments of datasets.load_dataset
  path: ???
  name: null
  revision: null
split: train  # the split to read
column: text  # the column of texts
documents: null  # read only the first so many; null reads all
