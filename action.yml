name: schedproof
description: Prove that a repository's schedules cannot hang, race or lose a task
inputs:
  paths:
    description: Files or folders, one a line. The default is `paths` under [tool.schedproof].
    default: ""
  against:
    description: A baseline file or folder.
    default: ""
  run:
    description: >-
      A training script and its arguments, such as `--nproc 4 train.py --lr 0.1`, for
      `schedproof run` to run and prove, in place of `paths`. It is quoted as in a shell.
    default: ""
  arguments:
    description: Further options of `schedproof verify` or `run`, such as `--strict`.
    default: ""
  extras:
    description: Extras to install. Use `torch` for .pt2 archives.
    default: ""
  python:
    description: A Python of version 3.11 or later. With `run`, the one that has the script's packages.
    default: python3
runs:
  using: composite
  steps:
    - name: Install schedproof
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
        RUN: ${{ inputs.run }}
      run: |
        if [ -n "$RUN" ]; then  # the script needs its own packages, so no fresh environment will do
          exec "$PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH[torch${EXTRAS:+,$EXTRAS}]"
        fi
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
        PYTHON: ${{ inputs.python }}
        RUN: ${{ inputs.run }}
      run: |
        if [ -n "$RUN" ]; then
          if [ -n "$PATHS$AGAINST" ]; then
            echo '::error::run cannot be combined with paths or against; use the action twice'
            exit 2
          fi
          # xargs knows a shell's quotes, and expands and runs nothing.
          xargs true <<< "$ARGUMENTS $RUN" || exit 2
          words=()
          while IFS= read -r -d '' word; do
            words+=("$word")
          done < <(xargs printf '%s\0' <<< "$ARGUMENTS $RUN")
          exec "$PYTHON" -P -m schedproof run --format github "${words[@]}"
        fi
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
