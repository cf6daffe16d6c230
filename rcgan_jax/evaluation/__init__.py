"""Scoring a sampler on a problem's examples, and reporting the result."""
