name: Set up Python
description: Installs Python and points pip at torch's CPU builds; tools/run.py does the rest.

inputs:
  python:
    description: Python version
    default: "3.11"
  torch:
    description: torch version, such as 2.9.*; the latest if empty
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: ${{ inputs.python }}
    - shell: bash
      env:
        TORCH: ${{ inputs.torch }}
      run: |
        echo "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu" >> "$GITHUB_ENV"
        if [[ -n "$TORCH" ]]; then
          echo "torch==$TORCH" > "$RUNNER_TEMP/constraints.txt"
          echo "PIP_CONSTRAINT=$RUNNER_TEMP/constraints.txt" >> "$GITHUB_ENV"
        fi
