"""Build the site from the repository root, so that relative links work both there and on GitHub.

`docs_dir: .` is not an alternative: MkDocs rejects it, and would scan `.venv`.
"""

from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

SOURCE_PATTERNS = (
    "README.md",
    "CONTRIBUTING.md",
    "CHANGELOG.md",
    "LICENSE",
    "cluster/README.md",
    "docs/**/*.md",
    "docs/images/*",
    "docs/theme.css",
    "runbooks/*.md",
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Replace the files of `docs_dir` with those that match `SOURCE_PATTERNS`."""
    root = Path(config.docs_dir).parent
    theme_files = [file for file in files if file.src_dir != config.docs_dir]
    source_files = [
        File(str(path.relative_to(root)), str(root), config.site_dir, config.use_directory_urls)
        for pattern in SOURCE_PATTERNS
        for path in sorted(root.glob(pattern))
    ]
    return Files([*theme_files, *source_files])
