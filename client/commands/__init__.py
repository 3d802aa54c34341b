"""The subcommands of `bnode`.

Every start of the command loads all of these modules. So what is slow to import (the server, the
spec's models, NumPy) is imported inside the function that needs it.
"""
