# Generated from model-written word lists: each text is three words of one topic.
name: topics
source: null
label_values: [0, 1, 2, 3]
shuffle: 1
limit: null
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [animal, color, food, body]
  natural:
    input: "Words: {text}"
    cue: "\nTopic:"
    choices: *labels
