# A sweep in three shards, and a gate against the baseline, for GitLab CI.
#
# Include this in .gitlab-ci.yml. It expects perf/sweep.json and perf/baseline.json in the
# repository, the traces where the sweep file says, and the address of Daydream's repository in the
# variable DAYDREAM_GIT. No runner needs a GPU.
.daydream:
  image: debian:bookworm
  before_script:
    - apt-get update && apt-get install --yes git
    - git clone --depth 1 "$DAYDREAM_GIT" /opt/daydream
    - /opt/daydream/scripts/build
    - export PATH=/opt/daydream/build:$PATH

daydream-shard:
  extends: .daydream
  parallel: 3
  script:
    - |
      daydream-sweep --file perf/sweep.json --shard "$CI_NODE_INDEX/$CI_NODE_TOTAL" \
        --output "shard-$CI_NODE_INDEX.json"
  # A shard whose gate failed still has its rows, and the merge fails in its place.
  allow_failure:
    exit_codes: 1
  artifacts:
    when: always
    paths:
      - shard-*.json

daydream-merge:
  extends: .daydream
  needs: [daydream-shard]
  script:
    - |
      daydream-sweep --merge shard-*.json --baseline perf/baseline.json \
        --csv results.csv --junit results.xml
  artifacts:
    when: always
    paths:
      - results.csv
    reports:
      junit: results.xml
