# shellcheck shell=bash
# Helpers for scripts that need a cluster. Source this file from the repository's root.

work=$(mktemp -d)
dev=

stop_cluster() {
  [ -z "$dev" ] || { kill "$dev" && wait "$dev"; } || true
  dev=
}
trap 'stop_cluster; rm -rf "$work"' EXIT

# Starts an empty three-node cluster on free ports. Any arguments are passed to `pawl dev`.
# Exports PAWL_URLS and PAWL_PIDS as comma-separated lists.
start_cluster() {
  stop_cluster
  cargo build --quiet --profile test --bin pawl
  # The random ports may be in use, so try again if `pawl dev` exits.
  for _ in 1 2 3 4 5; do
    rm -rf "$work/data"
    : >"$work/dev.log"
    "${CARGO_TARGET_DIR:-target}/debug/pawl" dev --port $((10000 + RANDOM % 20000)) \
      --data "$work/data" "$@" >"$work/dev.log" &
    dev=$!
    for _ in $(seq 600); do
      if grep -q curl "$work/dev.log"; then
        PAWL_URLS=$(grep -o 'http://[0-9.:]*' "$work/dev.log" | paste -sd,)
        PAWL_PIDS=$(sed -n 's/.* pid //p' "$work/dev.log" | paste -sd,)
        export PAWL_URLS PAWL_PIDS
        return
      fi
      kill -0 "$dev" 2>/dev/null || continue 2
      sleep 0.1
    done
    break
  done
  echo "the cluster did not start" >&2
  exit 1
}
