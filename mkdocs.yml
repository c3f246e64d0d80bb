site_name: fieldfit
site_description: Small models that forecast, simulate and explain a field.
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - tables
  - fenced_code
  - toc
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: { warn_unknown_params: false, warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Home: index.md
  - Walk-throughs:
      - A climate forecast: guides/climate.md
      - A flow model: guides/flow.md
      - Process control: guides/process.md
  - Using it:
      - Choosing a method: choosing.md
      - Input files: input-files.md
      - Forecasts and simulations: running.md
      - Validation: validation.md
      - Diagnostics: diagnostics.md
      - The report: report.md
      - Large data and limits: large-data.md
      - Reference systems: systems.md
  - Methods:
      - Notation and the state: methods/index.md
      - Linear: methods/linear.md
      - Polynomial: methods/polynomial.md
      - Sparse equations: methods/sparse.md
      - Volterra: methods/volterra.md
      - Autoregressive: methods/autoregressive.md
      - Selection: methods/selection.md
  - Results:
      - The two papers: papers.md
      - Benchmarks: benchmarks.md
  - Reference:
      - Commands: commands.md
      - API: api.md
      - The model file: model-file.md
      - Architecture: architecture.md
