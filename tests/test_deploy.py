"""Check the files in deploy/ with their own tools. No container is started."""

import json
import os
import re

import pytest
from prometheus_client import generate_latest
from ruamel.yaml import YAML

from handoff_workbench.monitoring.metrics import REGISTRY
from handoff_workbench.service.settings import Settings, read_settings
from handoff_workbench.service.temporal_server import FLAGS

from .programs import ROOT, run
from .servers import program

pytestmark = pytest.mark.slow

DEPLOY, KEY = ROOT / "deploy", "A" * 43 + "="
SECRETS = {
    "LEDGER_PASSWORD": "one",
    "TEMPORAL_PASSWORD": "two",
    "PAYLOAD_KEYS": KEY,
    "FIRST_ADMIN_FILE": "./ana.first-admin.json",
}
VALUES = {
    "image": "handoff-workbench:1",
    "publicUrl": "https://handoffs.example.com",
    "temporalAddress": "temporal:7233",
    "secret": "settings",
    "keysSecret": "keys",
}
# For each alert: a series under which it must fire, and no other alert may.
TROUBLES = {
    "HandoffCannotReach": ('handoff_reachable{part="ledger"}', "0+0x30"),
    "HandoffWorkersBehind": ("handoff_log_lag_seconds", "0+60x30"),
    "HandoffCommandsPending": ('handoff_commands_total{verdict="pending"}', "0+9x30"),
    "HandoffTurningAway": (
        'handoff_refusals_total{code="unavailable"}',
        "0+60x30",
    ),
    "HandoffForgeries": ('handoff_refusals_total{code="bad_signature"}', "0+60x30"),
    "HandoffWorkflowsLost": ("handoff_resumed_total", "0+1x30"),
    "HandoffEscalationWaits": ('handoff_longest_wait_seconds{state="escalated"}', "14000+60x30"),
    "HandoffDown": ('handoff_up{role="api"}', "1 1 1"),
}


def is_taken(variables, monkeypatch):
    for name, value in variables.items():
        assert name.removeprefix("HANDOFF_").lower() in {*Settings.model_fields, "home"}
        monkeypatch.setenv(name, value)
    return read_settings()


def compose(status=0, **variables):
    line = f"{program('docker-compose')} --env-file {os.devnull} config --format json"
    return run(line, status, cwd=DEPLOY, **variables)


def helm(status=0, **values):
    chosen = " ".join(f"--set {name}={value}" for name, value in values.items())
    return run(f"{program('helm')} template ours chart {chosen}", status, cwd=DEPLOY)


def test_the_image_is_not_roots_and_its_settings_are_ours(monkeypatch):
    text = (DEPLOY / "Dockerfile").read_text()
    assert re.findall(r"^USER (\d+)", text, re.MULTILINE) == ["10001"]
    settings = is_taken(dict(re.findall(r"(HANDOFF_\w+)=(\S+)", text)), monkeypatch)
    assert f":{settings.metrics_port}/readyz" in text


def test_compose_is_valid_keeps_to_loopback_and_has_no_default_secret(monkeypatch):
    services = json.loads(compose(**SECRETS).stdout)["services"]
    assert is_taken(services["api"]["environment"], monkeypatch).payload_keys
    assert {port["host_ip"] for it in services.values() for port in it.get("ports", [])} == {
        "127.0.0.1"
    }
    for missing in SECRETS:
        assert missing in compose(1, **SECRETS | {missing: ""}).stderr
    tuning = YAML().load(DEPLOY / "temporal.yaml").items()
    flags = {f"--dynamic-config-value={name}={json.dumps(it[0]['value'])}" for name, it in tuning}
    assert flags == {each for each in FLAGS if "dynamic" in each}


def test_the_chart_is_valid_and_has_no_default_secret(tmp_path, monkeypatch):
    more = {"ingress.enabled": "true", "ingress.tlsSecret": "tls", "filesSecret": "files"}
    more |= {"env.HANDOFF_TEMPORAL_TLS": "true", "env.HANDOFF_MAX_REQUESTS": "2000000"}
    for values in (VALUES, VALUES | more):
        (tmp_path / "all.yaml").write_text(text := helm(**values).stdout)
        said = run(f"{program('kubernetes-validate')} --strict all.yaml", cwd=tmp_path).stdout
        objects = list(YAML().load_all(text))
        assert said.count("INFO") == len(objects), said
    for each in (it for it in objects if it["kind"] in ("Deployment", "Job")):
        (container,) = each["spec"]["template"]["spec"]["containers"]
        assert is_taken(
            {it["name"]: it["value"] for it in container["env"]}, monkeypatch
        ).temporal_tls
        if each["kind"] == "Deployment":  # revocations must stay reachable without Temporal
            excluded = "?exclude=temporal&exclude=worker" * ("lifecycle" in container)
            assert container["readinessProbe"]["httpGet"]["path"] == f"/readyz{excluded}"
    for missing in VALUES:
        assert f"Set {missing}" in helm(1, **VALUES | {missing: ""}).stderr
    monitored = YAML().load_all(helm(**VALUES, prometheusOperator="true").stdout)
    (rules,) = (each for each in monitored if each["kind"] == "PrometheusRule")
    assert rules["spec"] == YAML().load(DEPLOY / "chart/alerts.yaml")


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ({}, {"release": "kube-prometheus-stack"}),
        ({"release": "monitoring", "shard": 1}, {"release": "monitoring", "shard": "1"}),
        ({"release": "null"}, {}),
    ],
)
def test_the_monitor_and_the_rules_have_the_labels_that_prometheus_selects(given, labels):
    chosen = {f"prometheusLabels.{name}": value for name, value in given.items()}
    objects = YAML().load_all(helm(**VALUES | chosen, prometheusOperator="true").stdout)
    found = {it["kind"]: it["metadata"]["labels"] for it in objects if "coreos" in it["apiVersion"]}
    ours = {"app.kubernetes.io/name": "handoff-workbench", "app.kubernetes.io/instance": "ours"}
    assert found == dict.fromkeys(("PodMonitor", "PrometheusRule"), ours | labels)


def test_each_alert_fires_on_its_trouble_names_our_metrics_and_is_in_the_runbook(tmp_path):
    file = DEPLOY / "chart/alerts.yaml"
    rules = {each["alert"]: each for each in YAML().load(file)["groups"][0]["rules"]}
    assert rules.keys() == TROUBLES.keys()
    assert all(f"`{name}`" in (ROOT / "docs/how-to/runbook.md").read_text() for name in rules)
    ours = re.findall(r"# TYPE (\w+)", generate_latest(REGISTRY).decode())
    assert set(re.findall(r"handoff_\w+", file.read_text())) <= set(ours)

    def case(series, values, firing):
        asked = {"expr": 'count by (alertname) (ALERTS{alertstate="firing"})', "eval_time": "25m"}
        asked["exp_samples"] = [{"labels": f'{{alertname="{it}"}}', "value": 1} for it in firing]
        well = {f'handoff_up{{role="{role}"}}': "1+0x30" for role in ("api", "worker")}
        given = [{"series": it, "values": v} for it, v in (well | {series: values}).items()]
        return {"interval": "1m", "input_series": given, "promql_expr_test": [asked]}

    cases = [case(series, values, [name]) for name, (series, values) in TROUBLES.items()]
    cases.append(case('handoff_commands_total{verdict="accepted"}', "0+99x30", []))
    (tmp_path / "cases.json").write_text(json.dumps({"rule_files": [str(file)], "tests": cases}))
    assert "SUCCESS" in run(f"{program('promtool')} test rules cases.json", cwd=tmp_path).stdout
