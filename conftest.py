"""The plugin itself comes from an entry point. In this tree, every run also gets its header."""

pytest_plugins = ["harness.plugin.header"]
