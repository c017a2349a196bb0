# Pang and Lee 2005.
name: mr
source: {path: cornell-movie-review-data/rotten_tomatoes, name: null, revision: null}
label_values: [0, 1]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [negative, positive]
  natural:
    input: "Review: {text}"
    cue: "\nSentiment:"
    choices: *labels
  i2cl:
    input: "Review: {text}"
    cue: "\nSentiment:"
    choices: *labels
    separator: "\n"
