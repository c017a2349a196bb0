# Socher et al. 2013, in the GLUE version. The test split has no labels.
name: sst2
source: {path: stanfordnlp/sst2, name: null, revision: null}
test_split: validation
label_values: [0, 1]
shuffle: 0.5
limit: 872
templates:
  minimal: {input: "Input: {sentence}", cue: "\nOutput:", choices: [negative, positive]}
  natural: {input: "Review: {sentence}", cue: "\nSentiment:", choices: [negative, positive]}
