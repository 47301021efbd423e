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
  - tutorial.md
  - Guides:
      - thresholds.md
      - new-images.md
      - errors.md
      - report.md
      - compare.md
      - paper.md
      - figures.md
      - tables.md
      - geometry.md
      - protocols.md
      - python.md
      - training.md
      - scale.md
  - Inputs:
      - formats.md
      - table-formats.md
      - python-inputs.md
      - joining.md
  - Reference:
      - command.md
      - options.md
      - api.md
      - counting.md
      - glossary.md
  - About:
      - validation.md
      - performance.md
      - development.md
