site_name: arrayops
strict: true
use_directory_urls: false # the built pages then work without a server
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
      # Anchors are then the same as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., plugins]
          options:
            docstring_style: numpy
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            members_order: source
            filters: ["!^_", "!_part$", "!^core_xp$"]
nav:
  - index.md
  - install.md
  - Guide:
      - ops.md
      - derivatives.md
      - coming-from.md
      - extend.md
      - pairs.md
      - conformance.md
      - examples/README.md
  - Array libraries: [torch.md, jax.md, tensorflow.md, keras.md, mlx.md, dask.md, gpu.md]
  - Accuracy and speed: [accuracy.md, measured-errors.md, performance.md, resources.md]
  - API reference: [reference/ops.md, reference/tools.md, reference/plugin.md]
  - Extending and developing: [backends.md, adapters.md, architecture.md, developing.md]
exclude_docs: __pycache__/
