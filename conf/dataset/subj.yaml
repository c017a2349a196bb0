# Pang and Lee 2004.
name: subj
source: {path: SetFit/subj, name: null, revision: null}
label_values: [0, 1]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [objective, subjective]
  natural:
    input: "Sentence: {text}"
    cue: "\nPoint of view:"
    choices: *labels
  i2cl:
    input: "Sentence: {text}"
    cue: "\nLabel:"
    choices: *labels
    separator: "\n"
