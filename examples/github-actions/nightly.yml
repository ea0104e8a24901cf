# Judges each candidate every night, and fails on a regression or an outage.
# Copy this file to .github/workflows/ in a private repository. See docs/nightly.md.
name: Nightly MCP acceptance

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

# Concurrent runs would share each candidate's rate limit.
concurrency: mcp-acceptance-nightly

defaults:
  run:
    shell: bash

env:
  SUITE: . # What pip installs: this checkout, or git+URL@COMMIT of your copy of the suite.

jobs:
  judge:
    name: ${{ matrix.candidate }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        candidate: [acme, globex] # Each has profiles/NAME.toml.
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install the suite
        run: python -m pip install "$SUITE"

      - name: Restore earlier results
        uses: actions/cache/restore@v6
        with:
          path: kept # Renaming this directory invalidates the cached history.
          key: nights/${{ matrix.candidate }}/${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: nights/${{ matrix.candidate }}/

      - name: Judge the candidate
        env:
          PROFILE: profiles/${{ matrix.candidate }}.toml
          OPTIONS: "" # Such as --scenario=0,1,4
          # The profile reads these as ${OWNER_SECRET} and ${OUTSIDER_SECRET}.
          OWNER_SECRET: ${{ secrets[format('{0}_OWNER_SECRET', matrix.candidate)] }}
          OUTSIDER_SECRET: ${{ secrets[format('{0}_OUTSIDER_SECRET', matrix.candidate)] }}
        run: |
          read -ra options <<< "$OPTIONS"
          if [ -d kept/baseline ]; then options+=(--baseline=kept/baseline); fi
          # The output quotes the target, so disable workflow command processing.
          resume_token=$(python -c 'import secrets; print(secrets.token_hex())')
          echo "::stop-commands::$resume_token"
          status=0
          mcp-acceptance run "$PROFILE" --report-dir=report "${options[@]}" || status=$?
          echo "::$resume_token::"
          # Accepted, rejected and incomplete are all results. Any other exit status is a configuration error.
          case $status in 0 | 1 | 10) test -f report/results.json ;; *) exit "$status" ;; esac

      - name: Compare with the baseline
        id: changes
        run: |
          status=0
          if [ -d kept/baseline ]; then
            mcp-acceptance diff kept/baseline report --format=markdown >> "$GITHUB_STEP_SUMMARY" || status=$?
          fi
          cat report/report.md >> "$GITHUB_STEP_SUMMARY"
          echo "status=$status" >> "$GITHUB_OUTPUT"

      - name: Add the run to the history
        id: history
        run: |
          mkdir -p kept/nights
          cp report/results.json "kept/nights/$GITHUB_RUN_ID-$GITHUB_RUN_ATTEMPT.json"
          find kept/nights -name '*.json' | sort -rV | tail -n +31 | xargs -r rm
          mcp-acceptance report kept/nights/*.json --output=report/history.html
          # A run with an outage must not become the baseline: it would hide regressions.
          outage=$(python -c 'import json; print(bool(json.load(open("report/results.json"))["target"]["outage"]))')
          if [ "$outage" = False ]; then
            rm -rf kept/baseline
            cp -R report kept/baseline
          fi
          echo "outage=$outage" >> "$GITHUB_OUTPUT"

      - uses: actions/cache/save@v6
        with:
          path: kept
          key: nights/${{ matrix.candidate }}/${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.candidate }}
          path: report
          overwrite: true

      - name: Fail on a regression or an outage
        env:
          DIFF_STATUS: ${{ steps.changes.outputs.status }}
          OUTAGE: ${{ steps.history.outputs.outage }}
        run: |
          if [ "$OUTAGE" = True ]; then
            echo "::error::Outage: the candidate could not be reached."
            exit 1
          fi
          if [ "$DIFF_STATUS" = 1 ]; then echo "::error::Regression: see the job summary."; fi
          exit "$DIFF_STATUS"

  compare:
    needs: judge
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - name: Install the suite
        run: python -m pip install "$SUITE"
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: candidates
      - name: Compare the candidates
        run: |
          shopt -s globstar
          mcp-acceptance report --compare candidates/**/results.json --output=comparison.html
          mcp-acceptance report --compare candidates/**/results.json --format=markdown >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: comparison
          path: comparison.html
          overwrite: true
