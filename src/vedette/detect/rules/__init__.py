"""The detection rules, one module each. `registry` lists them in the order of evaluation.

A module exports `RULE`, which declares its kinds of finding, its table columns and its kernel (`core.rule`). Flow
records and the model's predictions go into the kernels one at a time and in order, and hits come out. Training runs
the same kernels, which then update the baseline instead of reporting. Kernels allocate nothing.
"""
