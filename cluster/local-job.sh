#!/usr/bin/env bash
# Usage: cluster/local-job.sh [search flags…]
# Starts a Ray head that listens on loopback only, submits a search to it as a job, and ends the
# head. Other Ray clusters on this machine are left alone. Needs `python` and `ray` on the PATH.
set -euo pipefail

if ! command -v ray >/dev/null; then
    echo "local-job.sh: ray is not on the PATH. Activate the environment that has ktray." >&2
    exit 2
fi

# Settle what depends on the user's home before Ray gets another.
KTRAY_CACHE=${KTRAY_CACHE:-$(python -c 'import pooch; print(pooch.os_cache("ktray"))')}
KTRAY_RESULTS=${KTRAY_RESULTS:-$PWD/results}
export KTRAY_CACHE=${KTRAY_CACHE/#\~\//$HOME/} KTRAY_RESULTS=${KTRAY_RESULTS/#\~\//$HOME/}
PYTHONUSERBASE=$(python -c 'import site; print(site.getuserbase())')
export PYTHONUSERBASE XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export TRITON_HOME=${TRITON_HOME:-$HOME} AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}

scratch=$(mktemp -d /tmp/ktray.XXXXXX) # short, because Ray's socket paths have a length limit
job=ktray-search head='' client=''

end_group() {
    kill -TERM "$1" 2>/dev/null || true
    for _ in $(seq 100); do
        kill -0 "$1" 2>/dev/null || break
        sleep 0.2
    done
    kill -KILL -- "-$1" 2>/dev/null || true
    wait "$1" 2>/dev/null || true
}

clean_up() {
    trap '' INT TERM HUP
    if [[ -n $client ]]; then # interrupted: let the search write down what has finished
        ray job stop --address "$address" "$job" >/dev/null 2>&1 || true
        sleep 2 # the client polls for the search's last words
        end_group "$client"
    fi
    [[ -z $head ]] || end_group "$head"
    rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# This home holds the token, and a file without which Ray asks cloud metadata addresses where it is.
export HOME=$scratch RAY_TMPDIR=$scratch
echo '{}' >"$HOME/ray_bootstrap_config.yaml"
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled RAY_GRAFANA_HOST=DISABLED
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RES_OPTIONS=attempts:0
export AWS_EC2_METADATA_DISABLED=${AWS_EC2_METADATA_DISABLED:-true}
export GLOO_SOCKET_IFNAME=lo
[[ $(uname) != Darwin ]] || GLOO_SOCKET_IFNAME=lo0
export RAY_AUTH_MODE=token RAY_JOB_STOP_WAIT_TIME_S=60
export no_proxy=127.0.0.1,localhost${no_proxy:+,$no_proxy}
unset RAY_ADDRESS RAY_API_SERVER_ADDRESS RAY_AUTH_TOKEN RAY_AUTH_TOKEN_PATH
ray get-auth-token --generate >/dev/null 2>"$scratch/head.log" || {
    cat "$scratch/head.log" >&2
    exit 1
}

# Below the range from which the system hands out ports, so that Ray's own sockets cannot take one.
read -r gcs_port dashboard_port agent_port client_port < <(python -c '
import contextlib, random, socket
held = []
for port in random.sample(range(20000, 32000), 200):
    with contextlib.suppress(OSError):
        held.append(socket.create_server(("127.0.0.1", port)))
    if len(held) == 4:
        break
print(*(server.getsockname()[1] for server in held))')
address=http://127.0.0.1:$dashboard_port

# Job control gives each background command a process group, out of the reach of Ctrl-C.
set -m
ray start --head --block --node-ip-address 127.0.0.1 --port "$gcs_port" \
    --dashboard-host 127.0.0.1 --dashboard-port "$dashboard_port" \
    --dashboard-agent-listen-port "$agent_port" --ray-client-server-port "$client_port" \
    --min-worker-port 0 --max-worker-port 0 </dev/null >"$scratch/head.log" 2>&1 &
head=$!
set +m

# An open port is not yet a server that answers, so ask it as well.
takes_jobs() {
    (: <>"/dev/tcp/127.0.0.1/$agent_port") && ray job list --address "$address"
}
deadline=$((SECONDS + 180))
until takes_jobs >/dev/null 2>&1; do
    if ! kill -0 "$head" 2>/dev/null || ((SECONDS > deadline)); then
        cat "$scratch/head.log" >&2
        echo "local-job.sh: the Ray head did not start; its output is above." >&2
        exit 1
    fi
    sleep 0.5
done

set -m
ray job submit --address "$address" --submission-id "$job" -- python -m ktray.search "$@" </dev/null &
client=$!
set +m
status=0
wait "$client" || status=$?
client=''
exit "$status"
