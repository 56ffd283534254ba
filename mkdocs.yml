# The manual's site. `make docs` builds it with Zensical, which reads this format.
site_name: Orchestrator
site_description: Durable AI graphs and agents across a fleet of Celery workers
site_dir: build/site
use_directory_urls: false  # So that the links also work when the site is opened from a folder.
extra_css: [site.css]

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
            extensions: [unpack_typeddict]  # Spells out `**options`.
            filters: ["!^_", "!^(plan|plans|model_config)$"]  # These belong to the engine and to pydantic.
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false  # Most are private.
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - Build graphs:
          - how-to/build-a-graph.md
          - how-to/build-a-chain.md
          - how-to/share-state.md
          - how-to/map-fields.md
          - how-to/run-for-each-item.md
          - how-to/use-resources.md
          - how-to/pass-large-values.md
          - how-to/cache-results.md
          - how-to/test-a-graph.md
      - Run graphs:
          - how-to/submit-runs.md
          - how-to/stream-results.md
          - how-to/inspect-a-run.md
          - how-to/use-the-console.md
          - how-to/serve-over-http.md
          - how-to/ask-for-approval.md
          - how-to/wait-for-a-signal.md
          - how-to/sleep-and-delay.md
          - how-to/run-on-a-schedule.md
          - how-to/act-on-a-runs-end.md
          - how-to/pause-and-fork.md
          - how-to/keep-a-conversation.md
          - how-to/remember-across-runs.md
          - how-to/keep-runs-in-files.md
          - how-to/retry-and-time-out.md
          - how-to/limit-concurrency.md
          - how-to/serve-many-tenants.md
          - how-to/share-the-fleet.md
          - how-to/make-side-effects-safe.md
          - how-to/observe-nodes.md
      - Use models and agents:
          - how-to/call-a-model.md
          - how-to/write-tools.md
          - how-to/build-an-agent.md
          - how-to/combine-agents.md
          - how-to/limit-spending.md
          - how-to/add-middleware.md
          - how-to/come-from-langgraph.md
          - how-to/run-a-pydantic-ai-agent.md
      - Operate a cluster:
          - how-to/deploy.md
          - how-to/control-access.md
          - how-to/set-up-redis.md
          - how-to/scale.md
          - how-to/monitor.md
          - how-to/troubleshoot.md
          - how-to/back-up.md
          - how-to/change-a-graph.md
          - how-to/upgrade.md
  - Concepts:
      - concepts/graphs.md
      - concepts/runs.md
      - concepts/state.md
      - concepts/streams.md
      - concepts/guarantees.md
      - concepts/glossary.md
  - Reference:
      - Graphs and runs:
          - reference/graphs.md
          - reference/values.md
          - reference/runs.md
          - reference/streaming.md
          - reference/interrupts.md
          - reference/threads.md
          - reference/failures.md
          - reference/handlers.md
          - reference/processes.md
          - reference/errors.md
      - Models and agents:
          - reference/models.md
          - reference/tools.md
          - reference/agents.md
          - reference/middleware.md
      - Operation:
          - reference/commands.md
          - reference/http.md
          - reference/langgraph-server.md
          - reference/settings.md
          - reference/monitoring.md
          - reference/storage.md
      - Python API:
          - reference/api/graphs.md
          - reference/api/clients.md
          - reference/api/models.md
          - reference/api/agents.md
          - reference/api/server.md
          - reference/api/errors.md
          - reference/api/testing.md
  - Performance: performance.md
  - Design: design.md
