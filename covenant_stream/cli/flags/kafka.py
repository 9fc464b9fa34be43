"""The flags of commands that talk to Kafka. Importing this loads no Kafka client."""

import click

from covenant_stream.cli.flags import FILE, section, setting

cluster_flags = section(
    "Kafka",
    setting("--brokers", metavar="HOST:PORT,...", help="The Kafka brokers to start from."),
    setting("--kafka-config", type=FILE, help="A file of librdkafka properties, one NAME=VALUE a line."),
    click.option(
        "-X",
        "kafka",
        metavar="NAME=VALUE",
        multiple=True,
        help="A librdkafka property; NAME.file=PATH reads it from a file.  [env var: COVENANT_X_<NAME>]",
    ),
)
"""`cli.kafka_connection.connection_of` makes a connection of them."""

route_flags = section(
    "Kafka",
    cluster_flags,
    setting("--from", metavar="TOPIC", help="The raw topic."),
    setting("--to", metavar="TOPIC", help="The validated topic."),
    setting("--dlq-topic", metavar="TOPIC", help="The dead-letter topic."),
    setting(
        "--group", metavar="NAME", help="The consumer group.  [default: covenant-gate.<contract id>.<from>]"
    ),
    setting("--config", type=FILE, help="A YAML file of settings and routes."),
)
"""What names a route. With `gate_flags`, `cli.worker_config.load_worker` makes routes of them."""

worker_flags = section(
    "Kafka",
    route_flags,
    setting(
        "--delivery",
        type=click.Choice(["at-least-once", "exactly-once"]),
        default="at-least-once",
        show_default=True,
        help="What a crash or a rebalance may do to a record.",
    ),
    setting(
        "--commit-interval-ms",
        type=click.IntRange(0, 3_600_000),
        metavar="MS",
        help="How long a cycle stays open.  [default: 500, or 100 for exactly-once]",
    ),
    setting(
        "--unique-store",
        metavar="URL",
        help="A Redis or Valkey server that holds unique keys for all workers.",
    ),
    setting("--create-topics", is_flag=True, help="Create the validated and dead-letter topics if need be."),
    setting("--exit-at-end", is_flag=True, help="Stop once all that the raw topic holds now is committed."),
)
