"""`etconform watch`: runs pytest again on each save, without importing the toolchain again.

Three processes take part. The watch (`loop`) waits for files to change. Its child, the fork server
(`server`), holds the imports. Each run (`run`) is a fork of that server.
"""
