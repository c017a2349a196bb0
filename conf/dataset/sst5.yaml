# Socher et al. 2013, with five classes.
name: sst5
source: {path: SetFit/sst5, name: null, revision: null}
label_values: [0, 1, 2, 3, 4]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [terrible, negative, neutral, positive, great]
  natural:
    input: "Review: {text}"
    cue: "\nSentiment:"
    choices: *labels
  i2cl:
    input: "Sentence: {text}"
    cue: "\nSentiment:"
    choices: *labels
    separator: "\n"
