defaults:
  - file
  - _self_

name: kettles
train: kettles.csv
