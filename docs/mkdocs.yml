# From the project's root: mkdocs build --strict -f docs/mkdocs.yml
site_name: keras_metrics_ext
docs_dir: site
site_dir: ../build/site
theme: readthedocs
hooks: [site_hooks.py]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            # Arguments, shapes and functions are made when the package is imported.
            force_inspection: true
            extensions: ["site_hooks.py:FencedExamples"]
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            merge_init_into_class: true
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
markdown_extensions:
  - pymdownx.superfences
