#!/bin/sh
# Fails a build whose endpoint is slower than the one in service.
#
#   sh examples/ci-gate.sh LIVE_ENDPOINT CANDIDATE_ENDPOINT [OPTIONS FOR BOTH SWEEPS...]
#
# Exits 0 if the candidate is within the limits, 1 if it is beyond one, and 3 if noise hides the
# answer. results/gate/comparison.md is for the pull request.
set -eu

spec="$(dirname "$0")/ci-gate.toml"
live="${1:?name the live endpoint}"
candidate="${2:?name the candidate endpoint}"
shift 2

asyncbench sweep "$spec" --set target.endpoint="$live" --out results/gate/base --force "$@"
asyncbench sweep "$spec" --set target.endpoint="$candidate" --out results/gate/new --force "$@"
asyncbench compare results/gate/base results/gate/new --output results/gate/comparison.md \
    --require "p99 <= +10%" --require "throughput >= -5%"
