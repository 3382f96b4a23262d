site_name: schedproof
site_description: Plan, reorder and prove the schedules of ML systems
site_dir: site
# The pages then also open straight from the folder, without a server.
use_directory_urls: false
strict: true

# This theme has its own fonts. Its highlighter would come from another host, so Pygments does that.
theme:
  name: readthedocs
  highlightjs: false

extra_css:
  - site.css

hooks:
  - manual/hooks.py

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.superfences
  - pymdownx.highlight:
      noclasses: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/training-scripts.md
      - guides/after-a-hang.md
      - guides/torch-compile.md
      - guides/fx-graphs.md
      - guides/pipelines.md
      - guides/plan-a-pipeline.md
      - guides/msccl.md
      - guides/megakernels.md
      - guides/mirage.md
      - guides/own-planner.md
      - guides/inline-parallelism.md
      - guides/fused-kernels.md
      - guides/pytest.md
      - guides/ci.md
      - guides/timelines.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/codes.md
      - reference/reports.md
      - reference/strategies.md
      - reference/timeline-page.md
      - reference/model.md
      - reference/transports.md
      - reference/trust.md
      - reference/theorems.md
      - reference/benchmarks.md
      - glossary.md
  - Formats and limits:
      - reference/kinds/recordings.md
      - reference/kinds/recorder.md
      - reference/kinds/frameworks.md
      - reference/kinds/inductor.md
      - reference/kinds/graphs.md
      - reference/kinds/effects.md
      - reference/kinds/rewrites.md
      - reference/kinds/overlap.md

      - reference/kinds/pipelines.md
      - reference/kinds/msccl.md
      - reference/kinds/megakernels.md
      - reference/kinds/megakernel-planners.md
      - reference/kinds/sweeps.md
      - reference/kinds/executor.md
      - reference/kinds/mirage.md
      - reference/kinds/plan-file.md

      - reference/kinds/inline.md
      - reference/kinds/inline-training.md
      - reference/kinds/fusion.md
      - reference/kinds/nvfuser.md
  - Project:
      - changelog.md
      - contributing.md
      - internals/architecture.md
      - internals/rank-programs.md
      - internals/adding-a-kernel.md
      - internals/releases.md
