# Model-written, model-labelled review sentences that ship in the package: for trying things out.
name: demo
source: null
label_values: [0, 1]
shuffle: 0.5
limit: 24
templates:
  minimal: {input: "Input: {text}", cue: "\nOutput:", choices: [negative, positive]}
  natural: {input: "Review: {text}", cue: "\nSentiment:", choices: [negative, positive]}
