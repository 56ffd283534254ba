# The manual's site. `make docs` builds it with Zensical, which reads this format.
site_name: Orchestrator
site_description: Durable AI graphs and agents across a fleet of Celery workers
site_dir: build/site
use_directory_urls: false  # So that the links also work when the site is opened from a folder.

theme:
  font: false  # System fonts, so that no page asks another host for them.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs

validation:
  invalid_links: true
  invalid_link_anchors: true

# Only what a code host renders too, so that a page reads the same in both places.
markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - How-to:
      - how-to/build-a-chain.md
      - how-to/change-a-graph.md
      - how-to/deploy.md
      - how-to/map-fields.md
      - how-to/monitor.md
      - how-to/share-state.md
      - how-to/test-a-graph.md
      - how-to/troubleshoot.md
      - how-to/upgrade.md
  - Concepts:
      - concepts/guarantees.md
      - design.md
      - performance.md
  - Reference:
      - reference/agents.md
      - reference/commands.md
      - reference/failures.md
      - reference/graphs.md
      - reference/handlers.md
      - reference/interrupts.md
      - reference/middleware.md
      - reference/models.md
      - reference/runs.md
      - reference/storage.md
      - reference/streaming.md
      - reference/threads.md
      - reference/tools.md
      - reference/values.md
      - reference/api/agents.md
      - reference/api/clients.md
      - reference/api/errors.md
      - reference/api/graphs.md
      - reference/api/models.md
      - reference/api/testing.md
