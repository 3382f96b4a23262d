name: schedproof
description: Prove that a repository's schedules cannot hang, race or lose a task
inputs:
  paths:
    description: Files or folders, one a line. The default is `paths` under [tool.schedproof].
    default: ""
  against:
    description: A baseline file or folder.
    default: ""
  arguments:
    description: Further options of `schedproof verify`, such as `--strict` or `--p2p pair`.
    default: ""
  extras:
    description: Extras to install. Use `torch` for .pt2 archives.
    default: ""
  python:
    description: A Python of version 3.11 or later.
    default: python3
runs:
  using: composite
  steps:
    - name: Install schedproof
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/schedproof"
        bin="$RUNNER_TEMP/schedproof/bin"
        if [ "$RUNNER_OS" = Windows ]; then bin="$RUNNER_TEMP/schedproof/Scripts"; fi
        "$bin/python" -m pip install --quiet "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
    - name: Verify
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        AGAINST: ${{ inputs.against }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        bin="$RUNNER_TEMP/schedproof/bin"
        if [ "$RUNNER_OS" = Windows ]; then bin="$RUNNER_TEMP/schedproof/Scripts"; fi
        command=("$bin/schedproof" verify --format github)
        if [ -n "$AGAINST" ]; then command+=(--against "$AGAINST"); fi
        set -f
        command+=($ARGUMENTS --)
        while IFS= read -r path; do
          if [ -n "$path" ]; then command+=("$path"); fi
        done <<< "$PATHS"
        "${command[@]}"
