"""Works out how the expectation files would have to change to fit some runs.

`plan` decides the changes, and `editing` writes them as a diff for `etconform expect`.
"""
