"""Run folders: what is saved, and loading and predicting from it."""
