site_name: polars_regstats
site_description: Correlation, R² and feature selection for Polars
theme: readthedocs
nav:
  - index.md
  - choosing-features.md
  - models.md
  - expressions.md
  - large-data.md
  - moments.md
  - definitions.md
  - limits.md
  - accuracy.md
  - performance.md
  - other-libraries.md
  - api.md
  - architecture.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            members_order: source
            show_root_heading: true
            show_root_full_path: false
            show_source: false
