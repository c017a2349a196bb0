# @package _global_
# A transformer is trained to fit functions from examples. These sizes take a few minutes on two cores.
study:
  _target_: icl_lab.studies.regression.study.Regression
  function: ${if_set:${study.tasks},noisy_linear,linear}  # linear | noisy_linear | sparse_linear | tree | net
  noise: null  # variance added to y; null is 0.25 for noisy_linear and otherwise 0
  tasks: null  # train on a fixed pool of so many weight vectors, with noise; null always draws new ones
  dims: 4  # dimensions of x
  points: 10  # points in a prompt

  layers: 3
  width: 48
  heads: 4
  steps: 3500
  batch_size: 64
  lr: 0.002
  warmup: 0.05  # share of the steps over which the rate rises
  decay: linear  # linear | none
  curriculum: 500  # after every so many steps, one more dimension and more_points more points; 0 is off
  first_dims: 1  # dimensions at the start of the curriculum
  first_points: 4  # points at the start of the curriculum
  more_points: 2  # points added at each stage

  # These and limit change the evaluation alone, and reuse the trained model.
  shifts: [weights, inputs, skewed, noise, orthants]  # the changes of distribution to test
  scales: [0.333, 0.5, 2, 3]  # factors for the weights and inputs shifts
  stride: 1  # evaluate after 0, stride, 2 x stride, ... examples

limit: 256  # test prompts
