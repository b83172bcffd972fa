"""Loads the pages' templates from assets/."""

import jinja2

from harness.reports.text import counted


def template(name: str) -> jinja2.Template:
    """Return a template that escapes every text, and has the filters `number` and `counted`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": "{:,}".format, "counted": counted}
    return environment.get_template(name)
