"""What ``tools/run.py`` and the nox sessions are made of.

``packages`` and ``bootstrap`` run before anything is installed, so they use the standard library
alone.
"""
