# The demonstrations stand in the prompt.
_target_: icl_lab.methods.in_context.InContext
