# Li and Roth 2002, with the six coarse classes. The hub's main branch needs a script.
name: trec
source: {path: CogComp/trec, name: null, revision: refs/convert/parquet}
label_column: coarse_label
label_values: [0, 1, 2, 3, 4, 5]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [Abbreviation, Entity, Description, Person, Location, Number]
  natural:
    input: "Question: {text}"
    cue: "\nAnswer Type:"
    choices: *labels
  i2cl:
    input: "Question: {text}"
    cue: "\nAnswer Type:"
    choices: *labels
    separator: "\n"
