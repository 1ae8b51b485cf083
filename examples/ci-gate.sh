#!/bin/sh
# Fails a build whose endpoint misses the spec's SLO, or is slower than the one in service.
#
#   sh examples/ci-gate.sh LIVE_ENDPOINT CANDIDATE_ENDPOINT [OPTIONS FOR THE SWEEP...]
#
# Exits 0 if the candidate is within the limits, 1 if it is beyond one, and 3 if noise hides the
# answer. results/gate/comparison.md is for the pull request. Name one endpoint twice to see how
# much noise there is.
set -eu

spec="$(dirname "$0")/ci-gate.toml"
live="${1:?name the live endpoint}"
candidate="${2:?name the candidate endpoint}"
shift 2

key=target.endpoint
if [ "$live" = "$candidate" ]; then
    set -- --set target.endpoint="$live" "$@"
    key=name live=live candidate=candidate
fi

# In one sweep the two sides take turns, so a change in the conditions falls on both alike.
runs=results/gate/runs
asyncbench sweep "$spec" --vary "$key=\"$live\",\"$candidate\"" --out $runs --force "$@"

status=0
asyncbench compare $runs --base "$key=\"$live\"" --new "$key=\"$candidate\"" \
    --require "p99 <= +10%" --require "throughput >= -5%" \
    --output results/gate/comparison.md || status=$?

# A comparison passes two sides that are equally bad, so the candidate's own verdicts count too.
had() { grep -Eq "(^|,)$candidate,[0-9]+,$1," $runs/summary.csv; }
if had failed; then
    echo "The candidate missed the SLO of $spec." >&2
    exit 1
fi
if [ $status = 0 ] && had inconclusive; then
    echo "A run of the candidate was inconclusive." >&2
    exit 3
fi
exit $status
