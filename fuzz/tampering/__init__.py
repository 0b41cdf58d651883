"""Random honest work, one random edit of the store, and then every entry point and command.

Each must give the honest result or a refusal. `admitted.py` has the only exceptions, and
`trial.py` is the place to begin reading. Only sealpoint's public names are used.
"""
