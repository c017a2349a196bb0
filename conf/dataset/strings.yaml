# Generated: each of three classes has five meaningless strings of its own.
name: strings
source: null
label_values: [0, 1, 2]
limit: null
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [A, B, C]
  natural:
    input: "Strings: {text}"
    cue: "\nGroup:"
    choices: *labels
