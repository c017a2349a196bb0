# @package _global_
# Generated: a word, and its first two letters.
dataset:
  name: prefix
  source: null
  answer_column: answer
  label_values: []
  limit: null
  templates:
    minimal: {input: "Input: {word}", cue: "\nOutput:"}
    natural: {input: "Word: {word}", cue: "\nFirst two letters:"}
cipher:
  unit: letter  # most words are one token, which no other example holds
