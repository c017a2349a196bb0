# Few-shot classification under a cipher and a label map.
_target_: icl_lab.studies.classify.study.Classify
