# Generated: two numbers in words, and their sum under a sign that only the demonstrations define.
name: arithmetic
source: null
answer_column: answer
label_values: []
limit: null
templates:
  minimal: {input: "Input: {first} # {second}", cue: "\nOutput:"}
  natural: {input: "Sum: {first} plus {second}", cue: "\nResult:"}
