#!/bin/sh
# Runs a Ray command so that Ray contacts nobody: deploy/ray.sh serve run deploy/ray.yaml
set -eu

# Ray logs an application's args before offhook sees them, so a secret is stopped here.
names='(api|tts|stt|llm|model|fallback)_key|_secret|sip_(password|users)|(auth|stream)_token|(llm|fallback)_(headers|proxy)'
for argument; do
    case $argument in
        *.yaml | *.yml) if [ -f "$argument" ]; then sed -e 's/^#.*//' -e 's/ #.*//' "$argument"; fi ;;
        OFFHOOK_*) ;;
        *) printf '%s\n' "$argument" ;;
    esac | grep -Eiq "($names)[\"']? *[:=]" || continue
    echo "ray.sh: Ray would log and show a secret setting in its configuration or arguments." >&2
    echo "Give it in the environment instead: api_key as OFFHOOK_API_KEY." >&2
    exit 1
done

export RAY_USAGE_STATS_ENABLED=0
export RAY_worker_niceness="${RAY_worker_niceness:-0}"  # callers wait for replicas; Ray's is 15

# Ray's own ports run any code that they are sent. Despite its name, 0 here keeps them on loopback
# on every system; --node-ip-address 127.0.0.1 alone is replaced by the machine's outside address.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="${RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER:-0}"

# Even with statistics off, Ray asks the clouds' metadata addresses where it runs, unless its home
# holds this file. So it gets a home of its own, and the caches stay where they were.
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}"
export PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}"
export HOME="$XDG_CACHE_HOME/offhook/ray"
mkdir -p "$HOME"
echo '{}' > "$HOME/ray_bootstrap_config.yaml"

exec "$@"
