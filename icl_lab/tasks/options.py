"""The options of a multiple-choice example, of which two may be the same."""

import re

from icl_lab.tasks.examples import Example


def option_texts(example: Example) -> tuple[str, ...]:
    """What each choice stands for: the text listed behind its name, such as `(1)`, or else itself."""
    listed, done = {}, 0
    for start, end in example.spans:
        wording = example.text[done:start]
        for place, name in enumerate(example.choices):
            if name in wording and re.search(rf"(?<!\w){re.escape(name)}\W*\Z", wording):
                listed[place] = example.text[start:end]
        done = end
    if len(listed) < len(example.choices):
        return example.choices
    return tuple(listed[place] for place in range(len(listed)))


def credited(example: Example, prediction: int) -> int:
    """The prediction, or the label if the prediction is the right option in another place."""
    if prediction < 0 or prediction == example.label:
        return prediction
    options = option_texts(example)
    return example.label if options[prediction] == options[example.label] else prediction


def first_place(choices: tuple[str, ...], label: int) -> int:
    """The first choice with the right one's text: equal continuations tie, and the first wins a tie."""
    return choices.index(choices[label])
