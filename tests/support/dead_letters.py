"""Contracts and dead letters for the tests that read them back."""

import json

from covenant_stream.contract.loading import parse_contract
from covenant_stream.dead_letters.envelope import EnvelopeWriter, SourcePosition
from covenant_stream.engine.batch import Batch, Origins
from covenant_stream.engine.judge import Judge
from tests.support.cli import ROOT, covenant
from tests.support.contracts import orders_contract_text

NOW_MS = 1_772_357_400_000
FIXTURE = ROOT / "tests" / "dead_letters" / "envelopes_v1.ndjson"


def orders_text(*currencies, version="1.0.0"):
    fields = (
        "id: {type: integer, unique: true},"
        f"currency: {{type: string, allowed: [{', '.join(currencies)}]}},"
        "note: {type: string, max_length: 3, on_violation: warn}"
    )
    return orders_contract_text(fields, version=version)


def order(number, currency="JPY", **more):
    return json.dumps({"id": number, "currency": currency, **more}).encode()


def envelopes(text, payloads, topic=None, now_ms=NOW_MS):
    """Those of the payloads that break the contract. With a topic, each row is an offset of it."""
    contract = parse_contract(text)
    writer = EnvelopeWriter(contract)
    outcome = Judge(contract).judge(Batch(payloads, Origins(range(len(payloads)), now_ms)))
    return [
        writer.render(
            verdict, verdict.index, now_ms, topic and SourcePosition(topic, 0, verdict.index, now_ms)
        )
        for verdict in outcome.verdicts
    ]


def write_lines(path, lines):
    path.write_bytes(b"".join(line + b"\n" for line in lines))
    return path


def reasons(report):
    """How many dead letters a report skips for each reason."""
    counts = {}
    for entry in report["skipped"]:
        counts[entry["reason"]] = counts.get(entry["reason"], 0) + entry["count"]
    return counts


class Site:
    """A route on real Kafka with its contract file, run by the commands that an operator would use."""

    def __init__(self, kafka, folder, *flags, **topics):
        self.kafka, self.route = kafka, kafka.route(**topics)
        self.contract = folder / "orders.yaml"
        self.contract.write_text(orders_text("EUR"))
        self.flags = ["-c", self.contract, *self.route.flags, *flags]

    def produce(self, *records):
        self.kafka.produce(self.route.raw, records)

    def fix(self):
        self.contract.write_text(orders_text("EUR", "JPY", version="1.1.0"))

    def gate(self, *flags):
        """Judges all that the raw topic has now."""
        done = covenant("worker", *self.flags, "--exit-at-end", "--http", "off", *flags)
        assert done.returncode == 0, done.err

    def replay(self, *flags):
        done = covenant("dlq", "replay", *self.flags, "--format", "json", *flags)
        assert done.returncode == 0, done.err
        return json.loads(done.out)

    def audit(self, *flags):
        done = covenant("audit", *self.flags, "--format", "json", *flags)
        assert done.returncode in (0, 1), done.err
        (report,) = json.loads(done.out)
        assert report["clean"] == (done.returncode == 0)
        return report

    def trim(self, topic, offset, partition=0):
        """As retention would."""
        from confluent_kafka import TopicPartition

        for answer in self.kafka.admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            answer.result(60)
