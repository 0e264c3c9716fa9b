site_name: playgym
site_dir: build/site
theme: readthedocs
validation:
  links:
    not_found: info  # pages link to source files; tests/test_docs.py checks every link
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
