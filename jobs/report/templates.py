"""Render the HTML templates of this package, with autoescaping."""

import jinja2


def render_template(name: str, **context: object) -> str:
    """Render the template file `name`. An undefined variable is an error."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(**context)
