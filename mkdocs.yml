site_name: gossiplab
# So that links also work in a copy that is opened from a folder. The search needs a server.
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
theme: readthedocs
extra_css: [style.css]
markdown_extensions:
  - toc: {permalink: true}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - tutorials/which-graph.md
      - tutorials/own-method.md
      - tutorials/own-model-and-data.md
  - How-to guides:
      - how-to/install.md
      - how-to/python.md
      - how-to/own-model.md
      - how-to/sites.md
      - how-to/trained-model.md
      - how-to/sweeps.md
      - how-to/figures.md
      - how-to/long-runs.md
      - how-to/choose-a-graph.md
      - how-to/large-simulations.md
      - how-to/real-runs.md
      - how-to/clusters.md
      - how-to/predict-time.md
      - how-to/extreme-classification.md
  - Reference:
      - reference/scenarios.md
      - reference/scenario-keys.md
      - reference/tasks.md
      - reference/data.md
      - reference/algorithms.md
      - reference/algorithm-api.md
      - reference/compression.md
      - reference/topologies.md
      - reference/network.md
      - reference/faults.md
      - reference/results.md
      - reference/formats.md
      - reference/limits.md
      - public.md
  - Explanation:
      - explanation/simulated-time.md
      - explanation/comparisons.md
      - explanation/auprc.md
      - explanation/ppdsparse.md
      - explanation/extreme-baselines.md
      - explanation/performance.md
  - For developers:
      - architecture.md
      - contributing.md
