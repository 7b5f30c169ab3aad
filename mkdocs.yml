site_name: nodewise
site_description: Where a GPU cluster's hours went, which jobs will fail, and which nodes are bad.
strict: true
# So that the built pages also open from a folder.
use_directory_urls: false

theme:
  name: readthedocs
  # It would come from a CDN.
  highlightjs: false
  navigation_depth: 2
extra_css: [css/manual.css]
hooks: [tools/manual_hooks.py]
markdown_extensions:
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Getting started: index.md
  - Install: install.md
  - Sources:
      - Files: sources/files.md
      - sacct: sources/sacct.md
      - PBS and Torque: sources/pbs.md
      - LSF: sources/lsf.md
      - Job tables: sources/tables.md
      - Nodes and events: sources/nodes.md
      - GPU samples: sources/gpu.md
      - Live sources: sources/live.md
      - Kubernetes: sources/kubernetes.md
      - Unity: sources/unity.md
      - Alibaba PAI: sources/pai.md
      - SWF: sources/swf.md
      - The simulator: simulator.md
  - What the figures mean:
      - Waste: waste.md
      - Efficiency, VRAM and hoarding: efficiency.md
      - Jobs and the queue: jobs.md
      - What to buy: capacity.md
      - Failures: failures.md
      - Now, and why a job waits: now.md
      - Training runs: runs.md
      - Why a job failed: logs.md
      - Advice: advice.md
  - Models:
      - Job risk: job-risk.md
      - Node risk: node-risk.md
      - Placement: placement.md
  - Warnings and reports:
      - Warnings: warnings.md
      - Delivery: delivery.md
      - Savings: savings.md
      - Explanations: explanations.md
      - Reports: reports.md
      - Statements and budgets: charging.md
  - Other ways in:
      - Dashboard: dashboard.md
      - HTTP API: api.md
      - Prometheus and Grafana: monitoring.md
      - AI assistants (MCP): mcp.md
      - Notebooks: notebooks.md
  - Operating:
      - Services, backup and upgrade: operating.md
      - Containers: containers.md
      - Access: access.md
      - The workspace: workspace.md
      - Performance: performance.md
      - Spark: spark.md
  - Reference:
      - Commands: reference/commands.md
      - Figures: reference/figures.md
      - Settings: reference/settings.md
      - Tables: reference/tables.md
      - Python: reference/python.md
      - HTTP routes: reference/http.md
      - Architecture: architecture.md
