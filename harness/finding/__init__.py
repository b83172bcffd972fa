"""Finds defects and reduces them: `etconform check`, `explore` and `shrink`. It all needs torch.

Each command has a module of its own name. The rest is listed so that a part imports only those
above it.

    attempts      Takes one model through one target, and keeps the evidence.
    symptoms      Says whether two failures are alike.
    loading       Loads a user's model and data, or a suite's case.
    graph_form    Holds a model as a list of ATen calls.
    generating    Generates random graphs.
    shrinking     Makes a failing graph smaller.
    diagnosing    Locates a failure, and groups failures by cause.
    reproducers   Writes a script, a case and a bug report.
"""
