site_name: censlik
use_directory_urls: false # so that the site opens from a folder
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warnings: false }
            filters: ["!^_"]
            heading_level: 3
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - Start here: index.md
  - Jobs:
      - tables.md
      - areas.md
      - tobit.md
      - random-effects.md
      - features.md
      - many-fits.md
      - cli.md
      - backends.md
      - coming-from.md
  - Reference:
      - formulas.md
      - fitting.md
      - inference.md
      - results.md
      - bayes.md
      - saving.md
      - likelihoods.md
      - api.md
      - c-api.md
      - inla.md
      - accuracy.md
      - performance.md
      - architecture.md
