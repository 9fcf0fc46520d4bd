site_name: fusedmlp
site_description: Fast multilayer perceptron training, on fused Cython kernels
site_dir: build/site
use_directory_urls: false  # so that the pages also open from the disk
strict: true
exclude_docs: /templates/
watch: [python]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Quick start: index.md
  - Guide:
      - Stairs, a walk-through: stairs.md
      - training.md
      - scikit-learn.md
      - tables.md
      - columns.md
      - cuda.md
      - large-data.md
      - plots.md
      - saving.md
      - exporting.md
  - Reference:
      - api.md
      - performance.md
      - limits.md
      - platforms.md
      - file-format.md
  - Internals:
      - architecture.md
      - many-cores.md
      - cuda-internals.md
      - extending.md

theme:
  name: material
  font: false  # They would come from Google. A `repo_url` would likewise make every page call GitHub.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      custom_templates: docs/templates
      handlers:
        python:
          options:
            force_inspection: true  # The estimators and the activations exist only once the package runs.
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_bases: false
            show_labels: false
            show_source: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 88
