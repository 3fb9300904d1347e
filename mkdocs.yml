site_name: Triveni
site_description: Train speech recognition models for Indian languages
site_dir: build/manual
use_directory_urls: false  # The built pages also open from disk.
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, CONTRIBUTING.md, CHANGELOG.md, cluster, runbooks]

theme:
  name: material
  font: false  # System fonts, instead of a request to Google Fonts.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [docs/theme.css]

markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As on GitHub.
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Paths are relative to the repository root. See docs/mkdocs_hooks.py.
nav:
  - Overview: README.md
  - docs/quickstart.md
  - How-to guides:
      - docs/guides/import-data.md
      - docs/guides/recipes.md
      - docs/guides/training.md
      - docs/guides/fine-tuning.md
      - docs/guides/pseudo-labelling.md
      - docs/guides/python.md
      - docs/guides/augmentation.md
      - docs/guides/hindi.md
      - docs/guides/transcription.md
      - docs/guides/alignment.md
      - docs/guides/decoding.md
      - docs/guides/serving.md
      - docs/guides/evaluation.md
      - docs/guides/export.md
      - docs/guides/experiments.md
  - Operations:
      - docs/guides/gpu.md
      - docs/guides/distributed-training.md
      - docs/guides/storage.md
      - cluster/README.md
      - Runbooks:
          - runbooks/README.md
          - runbooks/first-run.md
          - runbooks/restart.md
          - runbooks/lost-node.md
          - runbooks/idle-gpu.md
          - runbooks/rate-limits.md
          - runbooks/full-disk.md
          - runbooks/language-regression.md
          - runbooks/loss-spike.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/recipe-keys.md
      - Python API: docs/reference/python-api.md
      - docs/reference/file-formats.md
      - docs/reference/corpora.md
      - docs/reference/text-normalization.md
      - docs/reference/output-text.md
      - docs/reference/limits.md
      - docs/reference/results.md
  - Explanation:
      - docs/explanation/architecture.md
      - docs/explanation/model.md
      - docs/explanation/speaker-leakage.md
      - docs/explanation/performance.md
  - Project:
      - CONTRIBUTING.md
      - CHANGELOG.md
