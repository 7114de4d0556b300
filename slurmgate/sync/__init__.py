"""`sync`: compare what the forge asks for with what the cluster has, and mend the difference.

Start with `one_pass.py`. `decision.py` decides, and is pure.
"""
