# EmoContext (Chatterjee et al. 2019). The hub's main branch needs a script.
name: emoc
source: {path: SemEvalWorkshop/emo, name: null, revision: refs/convert/parquet}
label_values: [0, 1, 2, 3]
limit: 500
templates:
  minimal:
    input: "Input: {text}"
    cue: "\nOutput:"
    choices: &labels [others, happy, sad, angry]
  natural:
    input: "Dialogue: {text}"
    cue: "\nEmotion:"
    choices: *labels
  i2cl:
    input: "Dialogue: {text}"
    cue: "\nEmotion:"
    choices: *labels
    separator: "\n"
