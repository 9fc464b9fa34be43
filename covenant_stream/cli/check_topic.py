"""Checks the records that a topic holds now. It joins no group and commits nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from covenant_stream.config.connection import connection_of
from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.config.settings import fill
from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import counted
from covenant_stream.engine.report import Report
from covenant_stream.files.checking import CheckTime, OnProgress, SourceCheck
from covenant_stream.files.source import DataSource, ReadOptions
from covenant_stream.kafka.client.cluster import Cluster
from covenant_stream.kafka.client.reader import most_recent, read_topic, whole_topic


def check_topic(
    contract: Contract,
    model: str | None,
    also_accept: Sequence[Contract],
    settings: Mapping[str, Any],
    progress: OnProgress | None,
) -> Report:
    topic, sample = settings["topic"], settings["sample"]
    source, decoding = DataSource(f"topic {topic}", ReadOptions()), fill(DecodingOptions, settings)
    with Cluster(connection_of(settings)) as cluster:
        whole = whole_topic(cluster, topic)
        # The clock is read once the end is fixed, so that no record is from the future.
        moment = CheckTime.at(settings["now"])._replace(is_arrival=True)
        check = SourceCheck(contract, model, source.name, moment, also_accept, decoding)
        ranges = most_recent(whole, sample) if sample else whole
        unreadable_headers = 0
        for records in read_topic(cluster, topic, ranges):
            check.feed_records(records.batch(moment.now_ms))
            unreadable_headers += len(records.unreadable_headers)
            if progress:
                progress(source, check.report.rows)
    report = check.report
    if unread := sum(map(len, whole.values())) - sum(map(len, ranges.values())):
        report.notes.append(f"{counted(unread, 'earlier offset')} went unread; --sample 0 reads them all")
    if unreadable_headers:
        report.doubt(
            f"{counted(unreadable_headers, 'record')} had a header name that is not UTF-8, "
            "which a worker refuses; here they were judged as having no headers"
        )
    check.finish()
    return report
