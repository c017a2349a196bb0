_target_: mine.Collapse
