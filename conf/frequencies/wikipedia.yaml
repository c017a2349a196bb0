# Counted from the start of English Wikipedia. frequencies.documents=null reads all of it.
defaults:
  - corpus
  - _self_

source:
  path: wikimedia/wikipedia
  name: 20231101.en
documents: 100000
