# Sakaguchi et al. 2020, with the XL pool. The test split has no labels.
name: winogrande
source: {path: allenai/winogrande, name: winogrande_xl, revision: null}
test_split: validation
label_column: answer
label_values: [1, 2]
blank_column: sentence
shuffle: 0.1
limit: 1267
templates:
  minimal:
    input: "Question: {sentence}\nOptions:\n(1) {option1}\n(2) {option2}"
    cue: "\nAnswer:"
    choices: ["(1)", "(2)"]
  natural:
    input: "Sentence: {sentence}\nCandidates:\n(1) {option1}\n(2) {option2}"
    cue: "\nThe blank stands for:"
    choices: ["(1)", "(2)"]
  continuation:
    input: "Sentence: {before_blank}"
    cue: ""
    choices: ["{option1}{after_blank}", "{option2}{after_blank}"]
  authors:
    input: "Question: {sentence}\nOptions:\n(1) {option1}, (2) {option2}"
    cue: "\nAnswer:"
    choices: ["(1)", "(2)"]
    query_input: "Question: {sentence}\nOptions:(1) {option1}, (2) {option2}"
    query_cue: "\n"
    searched_fields: 1
