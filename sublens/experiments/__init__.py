"""Holds the experiments of Gurnee et al. (2026) as examples of the public interface, and what runs and reports them.

An example takes a model, the content of one of Anthropic's prompt files, and one trial from it. It yields rows, each
with a `condition` and a `value` from 0 to 1. Its docstring says where it departs from Anthropic's description.
"""
