#!/bin/sh
# Makes the secrets that .env lacks, and starts the stack of compose.yaml.
set -eu
cd "$(dirname "$0")/.."

umask 077
touch .env
chmod 600 .env
for name in GOVERNED_MEMORY_KEY POSTGRES_PASSWORD GRAFANA_PASSWORD GRAFANA_SECRET \
    PHOENIX_PASSWORD PHOENIX_SECRET PHOENIX_ADMIN_SECRET; do
    # The new line comes first, since an editor may have left the last one open.
    grep -q "$name *=" .env || printf '\n%s=%s\n' "$name" "$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')" >> .env
done

docker compose up --build --detach --wait
cat <<'TEXT'
Console     http://127.0.0.1:8000/console/
Grafana     http://127.0.0.1:3000  as admin, with GRAFANA_PASSWORD from .env
Phoenix     http://127.0.0.1:6006  as admin@localhost, with PHOENIX_PASSWORD
Prometheus  http://127.0.0.1:9090

Copy .env to a secret store: it holds the master key. To get a key for the console, run:
docker compose exec memory governed-memory keys create --user YOUR_NAME --role admin
TEXT
