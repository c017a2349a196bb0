# Unrelated words for the classes, the same for every item.
_target_: icl_lab.prompts.labels.Unrelated
names: [Foo, Bar, Baz, Qux]  # the words, one for each class
