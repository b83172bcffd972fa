"""What happened to a case, and where that goes.

Results and their files, the evidence of a failure, the exceptions that carry a verdict to a test
runner, and the expectations that record known defects.
"""
