#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
HANDOFF_KEY=$(<"$1/keys/reviewer.key")
HANDOFF_TRUST=$(<"$1/trust.json")
export HANDOFF_KEY HANDOFF_TRUST HANDOFF_URL=$2

# Hiding the banner also turns off the check for a newer version.
export WRANGLER_SEND_METRICS=false WRANGLER_SEND_ERROR_REPORTS=false WRANGLER_HIDE_BANNER=true
export WRANGLER_NO_SKILLS_UPDATE_PROMPTS=true CLOUDFLARE_CF_FETCH_ENABLED=false DO_NOT_TRACK=1
exec ../node_modules/.bin/wrangler dev --local --ip 127.0.0.1 --inspector-port 0 "${@:3}"
