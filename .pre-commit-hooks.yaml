- id: schedproof
  name: schedproof
  description: Prove that changed schedules cannot hang, race or lose a task
  entry: schedproof verify --only-schedules
  language: python
  files: (?i)(\.(json|csv|tsv|xml|pt2)|runtime_config_input_rank_\d+\.bin)(\.gz)?$
  # Editors' JSON has comments, and a .json file that does not parse counts as a broken schedule.
  exclude: (^|/)(\.vscode/|\.devcontainer/|[tj]sconfig[^/]*\.json$)
  require_serial: true
