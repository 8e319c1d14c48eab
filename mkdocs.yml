site_name: asyncret
site_description: Retention for checkpoint buckets in S3 and MinIO
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - {name: mermaid, class: mermaid, format: !!python/name:pymdownx.superfences.fence_code_format ""}

# With --strict, each of these warnings fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Getting started:
      - getting-started/install.md
      - getting-started/tutorial.md
      - getting-started/concepts.md
  - Guides:
      - guides/inspecting.md
      - guides/policies.md
      - guides/collecting.md
      - guides/protecting.md
      - guides/holds.md
      - guides/grace.md
      - guides/versioned-buckets.md
      - guides/storage-classes.md
      - guides/archiving.md
      - guides/optimizer-state.md
      - guides/scheduling.md
      - guides/past-runs.md
      - guides/permissions.md
      - guides/aws-setups.md
      - guides/control-directory.md
      - guides/state-cache.md
      - guides/queries.md
      - guides/declaring-layouts.md
      - guides/dask.md
      - guides/troubleshooting.md
  - Library:
      - library/index.md
      - library/services.md
      - library/testing.md
      - library/checkpoints.md
      - library/file-history.md
      - library/named-data.md
      - library/custom-store.md
  - Reference:
      - reference/cli.md
      - reference/configuration.md
      - reference/layouts.md
      - reference/api.md
      - reference/stores.md
      - reference/formats.md
  - Design:
      - design/safety.md
      - design/evidence.md
      - design/architecture.md
      - design/performance.md
      - design/comparison.md
  - Contributing:
      - contributing/index.md
      - contributing/extending.md
      - contributing/testing.md
