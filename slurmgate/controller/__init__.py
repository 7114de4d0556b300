"""The steps of a run, which are the same on every back end. Start reading at run.py."""
