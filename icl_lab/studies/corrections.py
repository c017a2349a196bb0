"""Settings that keep a cell from reusing a run which an earlier release computed otherwise."""

from icl_lab.config import Cell
from icl_lab.declarations import Settings
from icl_lab.prompts.builder import MAX_NEW_TOKENS
from icl_lab.prompts.frame import skips_reasoning
from icl_lab.prompts.seams import label_words, seams_of
from icl_lab.runs.format import CORRECTED, CORRECTIONS
from icl_lab.studies.resources import Resources


def corrected(**applies: object) -> Settings:
    names = [name for name in CORRECTIONS if applies.get(name)]
    return {CORRECTED: ",".join(names)} if names else {}


def of_classification(cell: Cell, resources: Resources) -> Settings:
    encoder, task = resources.encoder(cell), resources.task(cell)
    method, labels = cell.method.build(), set[str]()
    if cell.scoring == "generate" and not task.marking:
        labels = label_words(cell, task) or {choice for example in task.test for choice in example.choices}
    settings = corrected(
        reasoning=cell.chat and skips_reasoning(encoder.tokenizer, cell.chat_args),
        seams=(method.in_prompt or method.needs_context) and seams_of(cell, task, encoder),
        twins=cell.shots and task.has_reordered_twins,
        # One more may be needed to tell a label from a longer one that starts with it.
        long_labels=any(len(encoder.answer(label).ids) >= MAX_NEW_TOKENS for label in labels),
    )
    stated = min(filter(None, (resources.backend(cell).stated_length(), cell.model.max_length)), default=None)
    if cell.overflow == "drop" and resources.context_length(cell) != stated:
        settings["model.context_length"] = resources.context_length(cell)
    return settings
