# Your own data: CSV, TSV, JSON, JSON Lines, parquet or xlsx. docs/own-data.md has examples.
name: file  # what the tables call it
source: null
train: ???
test: null  # null sets aside a stratified share of the train file
test_share: 0.2
split_seed: 0

text_column: text
label_column: label
choice_columns: null  # multiple choice: the columns of the options, or one column of lists
label_values: null  # the labels in their order; null takes them from the data
label_names: null  # what the prompt calls them: {0: negative, 1: positive}

input: null  # your own template, such as "Review: {text}"
cue: null  # what follows it, such as "\nSentiment:"
template: ${if_set:${dataset.input},natural,${if_set:${dataset.cue},natural,minimal}}

encoding: utf-8
sheet: null  # of a workbook in which several have the columns
test_sheet: null  # if that of the test file has another name
