"""Takes a user's own harness through the steps at which prompts get lost, against a scripted model.

`launch` starts a process of its own, `__main__`. That shuts itself in (`sandbox`), copies the user's files (`scratch`,
`stand_ins`, `cleaning`), and has one of the `drivers` play each step on the `stage`. What it recorded is judged in
`verdict`, by the audit and against any `baseline`. `inconclusive` says when a run without a loss is still no pass.
`bare` lends the drivers to experiments, with an empty home and a model that the researcher names.
"""
