"""Real workers on real Kafka, with Prometheus and Alertmanager."""

import json
import signal
import time
from contextlib import closing

import pytest
import yaml

from tests.support.alertmanager import Alertmanager, Webhook
from tests.support.cli import covenant
from tests.support.kafka_client import unique_name
from tests.support.kafka_worker import QUICK_GROUP
from tests.support.prometheus import scraping
from tests.support.promises import contract_text, replace_file, sale, sales, stamp
from tests.support.tools import wait_for

SALES_TERMS = "quality: [{field: email, min_completeness: 0.9}]\n    sla: {late_data_window: 1h}"
SALES_TOP = """policy: {quality_window: 8s}
consumers: [{id: triage, owner: ai@example.com, tier: 1, fields: [state]}]"""


def into(partition, payloads):
    return [{"value": payload, "partition": partition} for payload in payloads]


def share_partitions(workers, topic):
    def shared():
        return all(
            f'covenant_consumer_lag{{partition="{number}",topic="{topic}"}}' in text
            for number, text in pairs()
        )

    def pairs():
        texts = [worker.get("/metrics")[1] for worker in workers]
        return enumerate(sorted(texts, key=lambda text: f'partition="0",topic="{topic}"' not in text))

    wait_for(shared, f"one partition of {topic} for each worker")


def history(kafka, trail, topic, partition, offset):
    place = ["--topic", topic, "--partition", partition, "--offset", offset]
    done = covenant("history", "--trail-topic", trail, "--brokers", kafka.address, *place, "--format", "json")
    assert done.out, done.err
    return [(each["contract_version"], each["certainty"]) for each in json.loads(done.out)["judged_by"]]


def test_each_breach_reaches_its_owner_once_and_resolves(kafka, start_worker, start_prometheus, tmp_path):
    folder, trail = tmp_path / "contracts", unique_name("trail")
    folder.mkdir()
    (folder / "sales.yaml").write_text(contract_text(model=SALES_TERMS, top=SALES_TOP))
    (folder / "stock.yaml").write_text(contract_text(name="stock", model="sla: {max_silence: 8s}"))
    routes = {name: kafka.route(2) for name in ("sales", "stock")}
    entries = [
        {"contract": f"contracts/{name}.yaml", "from": raw, "to": valid, "dlq_topic": dead, "group": group}
        for name, (_, raw, valid, dead, group) in routes.items()
    ]
    config = {"brokers": kafka.address, "trail_topic": trail, "create_topics": True, "routes": entries}
    (tmp_path / "worker.yaml").write_text(yaml.safe_dump(config))
    workers = [start_worker("--config", tmp_path / "worker.yaml", *QUICK_GROUP) for _ in range(2)]
    (tmp_path / "rules.yml").write_bytes(covenant("alerts", folder).stdout)

    with closing(Webhook()) as webhook:
        routing = yaml.safe_load(covenant("alerts", folder, "--routing", "--webhook", webhook.url).out)
        with closing(Alertmanager(tmp_path / "alertmanager", routing)) as alertmanager:
            prometheus = start_prometheus(
                scraping(
                    *(worker.url.removeprefix("http://") for worker in workers),
                    rule_files=[tmp_path / "rules.yml"],
                    alerting={"alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]},
                ),
                ["--rules.alert.resend-delay=1s"],
            )
            raw = routes["sales"].raw
            share_partitions(workers, raw)
            wait_for(lambda: prometheus.query("sum(up) == 2"), "both workers to be scraped")
            wait_for(lambda: prometheus.api("alertmanagers")["activeAlertmanagers"], "Alertmanager")

            late = sale(0, email="a", at=stamp(time.time() * 1000 - 7_200_000))
            kafka.produce(raw, into(0, [late, *sales(range(9), email="a")]))
            kafka.produce(raw, into(1, [sale(0, "refunded", email="a"), *sales(range(9))]))
            wait_for(lambda: len(heard(webhook, "firing")) >= 4, "four alerts")

            def resolved():
                # Only one worker gets these; the other stays idle.
                kafka.produce(routes["stock"].raw, into(0, sales([1])))
                return len(heard(webhook, "resolved")) >= 4

            wait_for(resolved, "four resolutions")
            breaches = [
                ("sales@example.com", "allowed of state"),
                ("sales@example.com", "late_data_window of at"),
                ("sales@example.com", "min_completeness 0.9 of email"),
                ("stock@example.com", "max_silence 8s"),
            ]
            assert heard(webhook, "firing") == heard(webhook, "resolved") == breaches
            notes = {each["labels"]["clause"]: each["annotations"] for each in webhook.changes}
            assert notes["allowed of state"]["consumers_at_risk"] == "triage (tier 1, ai@example.com)"

            new = contract_text("1.1.0", "new, paid, refunded", SALES_TERMS, SALES_TOP)
            replace_file(folder / "sales.yaml", new)
            notice = wait_for(
                lambda: [each for each in webhook.changes if "version" in each["labels"]], "a notice"
            )
            assert [(each["receiver"], each["labels"]["version"]) for each in notice] == [
                ("ai@example.com", "1.1.0")
            ]

    for worker in workers:
        worker.wait_logged("sales v1.1.0 is in force")
    kafka.produce(raw, into(1, [sale(1, "refunded", email="a")]))
    wait_for(lambda: kafka.committed(routes["sales"]) == {0: 10, 1: 11}, "the last commit")
    assert [worker.stop() for worker in workers] == [0, 0]
    assert history(kafka, trail, raw, 0, 9) == history(kafka, trail, raw, 1, 9) == [("1.0.0", "recorded")]
    assert history(kafka, trail, raw, 1, 10) == [("1.1.0", "recorded")]


def heard(webhook, status):
    alerts = [each for each in webhook.changes if each["status"] == status]
    return sorted((each["receiver"], each["labels"]["clause"]) for each in alerts)


def test_history_speaks_for_a_worker_that_was_killed(kafka, start_worker, tmp_path):
    topics, trail, contract = kafka.route(), kafka.topic(), tmp_path / "c.yaml"
    contract.write_text(contract_text())
    flags = ["-c", contract, *topics.flags, *QUICK_GROUP, "--trail-topic", trail, "--trail-interval", "1h"]
    worker = start_worker(*flags)
    kafka.produce(topics.raw, sales(range(10)))
    worker.wait_until(lambda: any(b'"counts"' in entry for entry in kafka.values(trail)), "the first counts")
    kafka.produce(topics.raw, sales(range(10)))
    worker.wait_records(20)
    worker.kill()
    assert history(kafka, trail, topics.raw, 0, 15) == [("1.0.0", "unconfirmed")]
    contract.write_text(contract_text("1.1.0"))
    kafka.produce(topics.raw, sales(range(10)))
    assert start_worker(*flags, "--exit-at-end").wait() == 0
    assert history(kafka, trail, topics.raw, 0, 15) == [("1.0.0", "inferred")]
    assert history(kafka, trail, topics.raw, 0, 25)[0] == ("1.1.0", "recorded")


def test_history_follows_a_partition_that_goes_and_comes_back(kafka, start_worker, tmp_path):
    topics, trail = kafka.route(2), kafka.topic()

    def start(version):
        (tmp_path / version).write_text(contract_text(version))
        logging = ["--trail-topic", trail, "--trail-interval", "1h"]
        return start_worker("-c", tmp_path / version, *topics.flags, *QUICK_GROUP, *logging)

    def deliver(end):
        kafka.produce(topics.raw, into(0, sales([end])) + into(1, sales([end])))
        wait_for(lambda: kafka.committed(topics) == {0: end, 1: end}, "the commit")

    resident = start("1.0.0")
    deliver(1)
    deliver(2)
    visitor = start("1.1.0")
    share_partitions([resident, visitor], topics.raw)
    deliver(3)
    assert visitor.stop() == 0
    deliver(4)
    assert resident.stop() == 0
    answers = sorted(history(kafka, trail, topics.raw, partition, 2) for partition in (0, 1))
    assert answers == [[("1.0.0", "recorded")], [("1.1.0", "recorded")]]


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_the_breaker_holds_a_route_in_its_group_and_loses_nothing(kafka, start_worker, tmp_path, delivery):
    topics, contract = kafka.route(), tmp_path / "c.yaml"
    contract.write_text(contract_text(unique=True))
    worker = start_worker("-c", contract, *topics.flags, "--delivery", delivery, "--breaker-limit", "0.1")
    kafka.produce(topics.raw, sales(range(100)))
    worker.wait_records(100)
    wanted = sales(range(100, 3000), "sent")
    kafka.produce(topics.raw, wanted)
    worker.wait_until(lambda: worker.metric("covenant_breaker_open"), "the breaker")
    worker.wait_until(lambda: "breaker is open" in worker.get("/readyz")[1], "readiness to say so")
    assert worker.get("/healthz")[0] == 200
    assert len(kafka.admin.describe_consumer_groups([topics.group])[topics.group].result(60).members) == 1

    replace_file(contract, contract_text("1.1.0", "new, sent", unique=True))
    worker.wait_records(3000)
    poured = len(kafka.values(topics.dead))
    assert poured <= 10
    assert kafka.values(topics.valid) == sales(range(100)) + wanted[poured:]

    kafka.produce(topics.raw, sales(range(3000, 6000), "lost"))
    worker.wait_until(lambda: worker.metric("covenant_breaker_trips_total") == 2, "a second trip")
    worker.process.send_signal(signal.SIGUSR1)
    worker.wait_records(6000)
    assert len(kafka.values(topics.dead)) == poured + 3000
    assert worker.stop() == 0


def test_a_trail_topic_that_would_lose_entries_is_refused(kafka, start_worker, tmp_path):
    (tmp_path / "c.yaml").write_text(contract_text())
    compacted = kafka.topic(config={"cleanup.policy": "compact"})
    worker = start_worker("-c", tmp_path / "c.yaml", *kafka.route().flags, "--trail-topic", compacted)
    assert worker.wait() == 2
    assert "is compacted" in worker.log
