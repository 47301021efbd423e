site_name: detect-eval
site_description: Confusion matrix, F1 curves, mAP and a deployable confidence threshold for object detectors
strict: true
exclude_docs: "*.py"
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
nav:
  - index.md
  - Tutorial: tutorial.md
  - Guides:
      - deployment.md
      - thresholds.md
      - errors.md
      - report.md
      - compare.md
      - paper.md
      - python.md
      - training.md
      - geometry.md
      - scale.md
  - Reference:
      - command.md
      - options.md
      - formats.md
      - table-formats.md
      - python-inputs.md
      - joining.md
      - figures.md
      - tables.md
      - protocols.md
      - api.md
      - glossary.md
  - Background:
      - counting.md
      - new-images.md
      - validation.md
      - performance.md
      - development.md
