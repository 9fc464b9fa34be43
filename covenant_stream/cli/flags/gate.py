"""The flags of gates, routes and clusters. Most are made from the settings classes in `config`."""

import click

from covenant_stream.cli.flags import FILE, flags_of, option, section, together
from covenant_stream.config.connection import ClusterOptions
from covenant_stream.config.decoding import DecodingOptions
from covenant_stream.config.gate import GateOptions, VerdictOptions
from covenant_stream.config.route import Route

decoding_flags = section("Schema Registry and Debezium", flags_of(DecodingOptions))
verdict_flags = together(flags_of(VerdictOptions), decoding_flags)
gate_flags = together(verdict_flags, section("Safe changes and the trail", flags_of(GateOptions)))
cluster_flags = section(
    "Kafka",
    flags_of(ClusterOptions),
    click.option(
        "-X",
        "kafka",
        metavar="NAME=VALUE",
        multiple=True,
        help="A librdkafka property; NAME.file=PATH reads it from a file.  [env var: COVENANT_X_<NAME>]",
    ),
)
route_flags = section(
    "Kafka",
    cluster_flags,
    flags_of(Route, "raw", "valid", "dlq_topic", "group"),
    option("--config", type=FILE, help="A YAML file of settings and routes."),
)
"""What names a route."""
worker_flags = section(
    "Kafka",
    route_flags,
    flags_of(Route, "delivery", "commit_interval_ms", "unique_store", "create_topics", "exit_at_end"),
)
