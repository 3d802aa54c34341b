"""The subcommands of `bnode`."""
