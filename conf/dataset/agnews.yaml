# Zhang, Zhao and LeCun 2015, from Antonio Gulli's corpus.
name: agnews
source: {path: fancyzhx/ag_news, name: null, revision: null}
label_values: [0, 1, 2, 3]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [World, Sports, Business, Technology]
  natural:
    input: "News: {text}"
    cue: "\nTopic:"
    choices: *labels
  i2cl:
    input: "News: {text}"
    cue: "\nType:"
    choices: *labels
    separator: "\n"
