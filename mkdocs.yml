site_name: Colonnade
site_description: Name a table's input and output columns; get a trained model, its evaluation and its predictions.
strict: true
use_directory_urls: false  # So that the built pages open from a folder too. Search needs a server.
exclude_docs: "*.py"  # The hooks, which also make a page of each notebook.
hooks: [docs/reference.py]
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false  # Its fonts would come from another host.
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [style.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {warnings: false}  # Arguments that belong together share an entry.
            docstring_section_style: list
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false

markdown_extensions:
  - tables
  - pymdownx.highlight: {pygments_lang_class: true}
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - index.md
  - Tutorial: tutorial.md
  - Guides:
      - Your data:
          - Who will leave?: churn.md
          - What is it worth?: prices.md
          - What comes next in a series?: forecasting.md
          - My table has text: text.md
          - I have images or audio: media.md
          - Can it use a pretrained model?: pretrained.md
          - Can I prompt or tune an LLM?: llm.md
      - Trusting a model:
          - Can I trust the score?: validation.md
          - Why did it say that?: explain.md
          - How sure is it?: uncertainty.md
          - What about next month?: after-training.md
      - Shipping it:
          - How do I serve it?: serving.md
          - How do I make it small?: light.md
          - How do I export it?: export.md
          - Will it run on a phone?: coreml.md
          - My data is in Spark: spark.md
      - Going further:
          - Is there a better config?: hyperopt.md
          - I have my own torch module: own-modules.md
          - I want to add a component: components.md
          - I have more cores or hosts: workers.md
      - Coming from:
          - Ludwig: ludwig.md
          - Lightning: lightning.md
          - scikit-learn or MLflow: integrations.md
  - Reference:
      - Python: reference/python.md
      - Commands: commands.md
      - Every flag: reference/flags.md
      - The config: config.md
      - Every key: reference/keys.md
      - files.md
      - cells.md
      - types.md
      - sequences.md
      - series.md
      - prediction.md
      - reports.md
      - compression.md
      - logistic-regression.md
      - platforms.md
      - changelog.md
  - How it works:
      - blend.md
      - training.md
      - guarantees.md
      - saved-models.md
      - benchmarks.md
      - architecture.md
