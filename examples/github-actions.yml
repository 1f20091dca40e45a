# A sweep in three shards, and a gate against the baseline, for GitHub Actions.
#
# Copy this to .github/workflows/daydream.yml. It expects perf/sweep.json and perf/baseline.json in
# the repository, the traces where the sweep file says, and the address of Daydream's repository in
# the variable DAYDREAM_GIT. No runner needs a GPU.
name: daydream

on:
  pull_request:

permissions:
  contents: read

env:
  DAYDREAM_GIT: ${{ vars.DAYDREAM_GIT }}

jobs:
  shard:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3]
    env:
      SHARD: ${{ matrix.shard }}
      SHARDS: 3
    steps:
      - uses: actions/checkout@v4
      - name: Build Daydream
        run: |
          git clone --depth 1 "$DAYDREAM_GIT" "$RUNNER_TEMP/daydream"
          "$RUNNER_TEMP/daydream/scripts/build"
          echo "$RUNNER_TEMP/daydream/build" >>"$GITHUB_PATH"
      - name: Run one shard
        run: |
          daydream-sweep --file perf/sweep.json --shard "$SHARD/$SHARDS" --output "shard-$SHARD.json"
      # A shard whose gate failed still has its rows.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shard-${{ matrix.shard }}.json

  merge:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Build Daydream
        run: |
          git clone --depth 1 "$DAYDREAM_GIT" "$RUNNER_TEMP/daydream"
          "$RUNNER_TEMP/daydream/scripts/build"
          echo "$RUNNER_TEMP/daydream/build" >>"$GITHUB_PATH"
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
      - name: Merge the shards, and check the gates
        run: |
          daydream-sweep --merge shard-*.json --baseline perf/baseline.json \
            --markdown "$GITHUB_STEP_SUMMARY" --csv results.csv --junit results.xml
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: results
          path: results.*
