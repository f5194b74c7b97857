"""From files to `Trajectories`, by one path.

A reader in `formats` gives `Part`s of named columns. `names` assigns their roles, `joined` puts
them end to end, `episodes` finds where those begin and end, and `build` checks the values.

Errors start in lower case, as `load` puts the source's name before them.
"""
