"""compose.yaml and the Dockerfile, as far as they can be run with no container engine."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import httpx
import pytest
import yaml

from integrations_tests.deploy.support import ROOT, eventually, running

pytestmark = pytest.mark.slow


@pytest.fixture
def clone(tmp_path):
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    return tmp_path


def up(clone):
    """Runs up.sh, with a `docker` that only notes its arguments."""
    (docker := clone / "docker").write_text(f'#!/bin/sh\necho "$@" > {clone}/asked\n')
    docker.chmod(0o700)
    subprocess.run(clone / "deploy/up.sh", env={"PATH": f"{clone}:{os.defpath}"}, check=True)
    return dict(line.split("=") for line in (clone / ".env").read_text().split())


def config(program, clone):
    command = [program("docker-compose"), "config"]
    return subprocess.run(command, cwd=clone, env={"HOME": str(clone)}, capture_output=True, text=True)


def test_there_is_no_default_secret(program, clone):
    secrets = up(clone)
    assert len(set(secrets.values())) == len(secrets) and min(map(len, secrets.values())) == 64
    for left_out in secrets:
        (clone / ".env").write_text("".join(f"{k}={v}\n" for k, v in secrets.items() if k != left_out))
        refused = config(program, clone)
        assert refused.returncode and left_out in refused.stderr


def test_starting_again_keeps_the_secrets(clone):
    (clone / ".env").write_text("GOVERNED_MEMORY_KEY=mine")
    secrets = up(clone)
    assert secrets["GOVERNED_MEMORY_KEY"] == "mine" and up(clone) == secrets
    assert (clone / ".env").stat().st_mode & 0o077 == 0
    assert (clone / "asked").read_text().startswith("compose up")


def test_the_stack_is_valid_and_only_on_loopback(program, clone):
    up(clone)
    done = config(program, clone)
    assert done.returncode == 0, done.stderr
    services = yaml.safe_load(done.stdout)["services"]
    assert set(services) == {"memory", "postgres", "phoenix", "prometheus", "grafana"}
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {(port["host_ip"], port["target"]) for port in ports} == {
        ("127.0.0.1", port) for port in (8000, 6006, 9090, 3000)
    }
    mounts = [each for service in services.values() for each in service["volumes"] if each["type"] == "bind"]
    assert len(mounts) == 2 and all(Path(clone, each["source"]).is_dir() for each in mounts)


def stages(moved):
    """Each stage's instructions, as (keyword, rest)."""
    text = re.sub(r"(?m)^#.*\n|\\\n", "", moved((ROOT / "Dockerfile").read_text()))
    return [re.findall(r"(?m)^([A-Z]+) (.*)", stage) for stage in text.split("FROM ")[1:]]


def with_variables(environment, stage):
    pairs = [word.split("=") for keyword, rest in stage if keyword == "ENV" for word in shlex.split(rest)]
    return environment | {name: Template(value).substitute(environment) for name, value in pairs}


@pytest.mark.extras
def test_the_images_own_steps_install_and_start_the_server(tmp_path, free_port, new_postgres_url):
    port, metrics, root = free_port(), free_port(), tmp_path / "root"

    def moved(text):
        """Into the test's folder, and onto loopback."""
        text = re.sub(r"(?<![\w/])/(opt|data|state)\b", rf"{root}/\1", text)
        for old, new in {r"0\.0\.0\.0": "127.0.0.1", "8000": port, "9464": metrics}.items():
            text = re.sub(rf"(?<![\w-]){old}\b", str(new), text)
        return text

    build, image = stages(moved)
    ours = ("PYTHON", "HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "GOVERNED_MEMORY_", "OTEL_")
    bare = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    bare["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    (source := Path(dict(build)["WORKDIR"])).mkdir(parents=True)
    sent = (ROOT / ".dockerignore").read_text().split()
    for keyword, rest in build:
        if keyword == "COPY":
            for name in rest.split()[:-1]:
                assert f"!{name}" in sent
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        elif keyword == "RUN":
            subprocess.run(rest, shell=True, cwd=source, env=with_variables(bare, build), check=True)
    shutil.rmtree(source)

    said, environment = dict(image), with_variables(bare, image)
    assert int(said["USER"]) > 0
    for volume in json.loads(said["VOLUME"]):
        Path(volume).mkdir()
    entry, health = json.loads(said["ENTRYPOINT"]), json.loads(said["HEALTHCHECK"].partition("CMD ")[2])
    composed = yaml.safe_load(moved((ROOT / "compose.yaml").read_text()))["services"]["memory"]["command"]
    on_postgres = {"GOVERNED_MEMORY_LOCATION": new_postgres_url(), "GOVERNED_MEMORY_KEY": "k" * 64}
    for command, more in ((json.loads(said["CMD"]), {}), (composed, on_postgres)):
        inside = {"cwd": said["WORKDIR"], "env": environment | more}

        def is_healthy(inside=inside):
            return subprocess.run(health, capture_output=True, **inside).returncode == 0

        assert not is_healthy()
        with running(*entry, *command, **inside), httpx.Client(base_url=f"http://127.0.0.1:{port}") as http:
            eventually(is_healthy)
            made = subprocess.check_output([*entry, "keys", "create", "--user", "jane", "--json"], **inside)
            headers = {"Authorization": f"Bearer {json.loads(made)['secret']}"}
            http.post(
                "/v1/records", json={"text": "Likes tea"}, headers=headers, timeout=120
            ).raise_for_status()
            http.get("/console/sign-in").raise_for_status()
            if more:
                assert (
                    "governed_memory_decisions_total" in httpx.get(f"http://127.0.0.1:{metrics}/metrics").text
                )
    assert len(list(root.glob("state/governed-memory-erasures/*/head.json"))) == 2
    shutil.rmtree(root)
