# Socher et al. 2013, in the GLUE version. The test split has no labels.
name: sst2  # what the tables call it, and its folder in data_dir
source: {path: stanfordnlp/sst2, name: null, revision: null}  # the arguments of datasets.load_dataset
test_split: validation
label_values: [0, 1]  # the label column's values, in the order of the choices
shuffle: 0.5
limit: 872
templates:  # by name, the input, cue, choices and separator
  minimal: {input: "Input: {sentence}", cue: "\nOutput:", choices: [negative, positive]}
  natural: {input: "Review: {sentence}", cue: "\nSentiment:", choices: [negative, positive]}
  i2cl:
    input: "Review: {sentence}"
    cue: "\nSentiment:"
    choices: [negative, positive]
    separator: "\n"
  authors:
    input: "Input: {sentence}"
    cue: "\nOutput:"
    choices: [negative, positive]
    separator: "\n"
    query_cue: "\n"
