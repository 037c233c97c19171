# `make docs` copies the pages and the files that they link to into build/manual, so that the links work on
# the site as they do in the repository.
site_name: sloth
site_description: A PyTorch Lightning and Hydra framework for models of sentences and sentence pairs.
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false  # so that the site also works when it is opened from a folder
strict: true

not_in_nav: /examples/

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

theme:
  name: material
  font: false  # the pages then load nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, search.highlight]

extra_css: [docs/site/extra.css]

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true  # so that extra.css can tell output from commands
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # GitHub's anchors

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_source: false
            # The constructors' parameters are in their classes' docstrings, and some are inherited.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

nav:
  - Home: README.md
  - Tutorials:
      - docs/from-a-file.md
      - docs/from-no-labels.md
      - docs/from-an-idea.md
      - docs/notebooks.md
  - Guides:
      - Train on your data:
          - docs/defaults.md
          - docs/files.md
          - Get an honest dev score: docs/splits.md
          - docs/classification.md
          - docs/votes.md
          - docs/search.md
          - docs/records.md
          - docs/backbones.md
      - Use a model:
          - docs/predicting.md
          - docs/labelling.md
          - docs/serving.md
          - docs/shipping.md
          - docs/scikit-learn.md
      - Run experiments:
          - docs/training.md
          - docs/scaling.md
          - docs/comparing.md
          - docs/evaluation.md
          - docs/tracking.md
          - docs/papers.md
      - Write your own code:
          - docs/extending.md
          - docs/lightning.md
  - Methods:
      - docs/pre-concatenation.md
      - docs/sbert.md
      - docs/smart.md
      - docs/mnrl.md
      - Other methods and metrics: docs/methods.md
  - Reference:
      - Commands, keys and Python: docs/reference.md
      - docs/site/api.md
      - docs/reference-http.md
      - Formats:
          - docs/reference-files.md
          - docs/reference-backbones.md
          - docs/run-folder.md
          - docs/reference-exports.md
      - Rules and limits:
          - Defaults: docs/reference-defaults.md
          - Splits: docs/reference-splits.md
          - Search and matching: docs/reference-search.md
          - Pairs of records: docs/reference-records.md
          - Prediction: docs/reference-prediction.md
          - Labelling and updates: docs/reference-updates.md
          - Sweeps, resuming and devices: docs/reference-runs.md
          - Comparisons: docs/reference-comparisons.md
      - CHANGELOG.md
  - Measurements:
      - docs/results.md
      - docs/evidence.md
      - docs/speed.md
  - Contribute:
      - docs/architecture.md
      - docs/development.md
