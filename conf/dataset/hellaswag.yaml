# Zellers et al. 2019. The test split has no labels.
name: hellaswag
source: {path: Rowan/hellaswag, name: null, revision: null}
test_split: validation
label_values: [0, 1, 2, 3]
shuffle: 0.3
limit: 1000
templates:
  minimal:
    input: "Question: {ctx}\nOptions:\n(1) {endings[0]}\n(2) {endings[1]}\n(3) {endings[2]}\n(4) {endings[3]}"
    cue: "\nAnswer:"
    choices: ["(1)", "(2)", "(3)", "(4)"]
  natural:
    input: "Scene: {ctx}\nEndings:\n(1) {endings[0]}\n(2) {endings[1]}\n(3) {endings[2]}\n(4) {endings[3]}"
    cue: "\nMost plausible ending:"
    choices: ["(1)", "(2)", "(3)", "(4)"]
  continuation:
    input: "{activity_label}: {ctx}"
    cue: ""
    choices: ["{endings[0]}", "{endings[1]}", "{endings[2]}", "{endings[3]}"]
  authors:
    input: "Question: {ctx}\nOptions:\n(1) {endings[0]}\n(2) {endings[1]}\n(3) {endings[2]}\n(4) {endings[3]}"
    cue: "\n\nAnswer:"
    choices: ["(1)", "(2)", "(3)", "(4)"]
    query_input: "Question: {ctx}\nOptions:(1) {endings[0]}\n(2) {endings[1]}\n(3) {endings[2]}\n(4) {endings[3]}"
    query_cue: "\n\n"
