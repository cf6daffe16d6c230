"""Datasets, their splits and caches, and the input pipelines of training and evaluation."""
