"""`world360 train`: from a folder of panoramas and a recipe to a folder that `--model` loads.

Every training example is a function of the seed, the step and its place in the batch. So a run resumes exactly, and
any number of processes train the same model.
"""
