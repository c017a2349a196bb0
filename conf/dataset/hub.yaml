# A data set on the hub, with the keys of dataset=file.
defaults:
  - file
  - _self_

id: ???  # dataset=hub: its id
subset: null  # dataset=hub: its configuration, if it has several
revision: null  # dataset=hub: its branch or commit
name: ${last_parts:${dataset.id},${dataset.subset}}
source: {path: "${dataset.id}", name: "${dataset.subset}", revision: "${dataset.revision}"}
train: null
