# @package _global_
# Linear functions on two cores, at a size that converges.
defaults:
  - override /study: regression

study:
  dims: 3
  points: 9
  steps: 10000
  curriculum: 1000
  first_dims: 2
  first_points: 7
limit: 1024
