site_name: nystrom
site_description: Kernel heads on neural backbones
# Pages are then plain .html files, which a browser opens without a server.
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks.py:FenceExamples]
            heading_level: 3
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            members: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false}

nav:
  - Home: index.md
  - Getting started: getting-started.md
  - Tutorials:
      - tutorials/table.md
      - tutorials/counts.md
      - tutorials/texts.md
      - tutorials/own-backbone.md
      - tutorials/sweep.md
      - tutorials/export.md
  - How-to guides:
      - data.md
      - tables.md
      - text.md
      - class-names.md
      - few-labels.md
      - answers.md
      - production.md
      - python.md
      - configs.md
      - own-parts.md
      - comparing.md
      - tuning.md
      - export.md
  - The idea: idea.md
  - Benchmarks:
      - benchmarks/index.md
      - benchmarks/tables.md
      - benchmarks/few-labels.md
      - benchmarks/answers.md
      - benchmarks/heads.md
      - benchmarks/speed.md
      - benchmarks/scaling.md
      - benchmarks/giffon-2019.md
      - benchmarks/si-2016.md
  - Reference:
      - reference/api.md
      - reference/commands.md
      - reference/data.md
      - reference/fitting.md
      - reference/heads.md
      - reference/table-model.md
      - reference/texts.md
      - reference/few-labels.md
      - reference/answers.md
      - reference/runs.md
      - reference/tuning.md
      - reference/export.md
      - reference/own-parts.md
  - Architecture: architecture.md
