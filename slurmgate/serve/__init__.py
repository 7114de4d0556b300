"""`slurmgate serve`, the forced command of a key. `command.py` decides all that the key may do."""
