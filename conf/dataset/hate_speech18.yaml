# de Gibert et al. 2018. It contains racist text. The hub has one split, and its main branch needs a script.
name: hate_speech18
source: {path: odegiber/hate_speech18, name: null, revision: refs/convert/parquet}
carve_test: 1000
label_values: [0, 1]
skip_labels: [2, 3]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [neutral, hate]
  natural:
    input: "Post: {text}"
    cue: "\nTone:"
    choices: *labels
  i2cl:
    input: "Text: {text}"
    cue: "\nLabel:"
    choices: *labels
    separator: "\n"
