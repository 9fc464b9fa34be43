"""`covenant alerts`: Prometheus rules and Alertmanager routes from contracts."""

from typing import Any

import click

from covenant_stream.cli.catalog import consumers_flag, load_catalog
from covenant_stream.cli.flags import Parsed
from covenant_stream.config.settings import DURATION

_EPILOG = """\b
Examples:
  covenant alerts contracts/ > covenant-rules.yml
  covenant alerts contracts/ --routing --webhook http://127.0.0.1:5001/ > alertmanager.yml
"""


@click.command(epilog=_EPILOG)
@click.argument("contracts")
@consumers_flag
@click.option(
    "--escalate-after",
    type=Parsed(DURATION),
    default="30m",
    show_default=True,
    help="How long a breach lasts before it also goes to the contract's escalation.",
)
@click.option("--routing", is_flag=True, help="Print an Alertmanager configuration instead of the rules.")
@click.option("--webhook", metavar="URL", help="With --routing: the webhook of every receiver.")
def command(
    contracts: str, consumers: tuple[str, ...], escalate_after: int, routing: bool, webhook: str | None
) -> None:
    """Generate Prometheus rules that alert each contract's owner.

    CONTRACTS is a file or a folder. The rules cover violations, quality thresholds, SLAs and the
    breaker, and tell consumers' owners when a new version goes live.
    """
    from covenant_stream.observe import alert_routing, alert_rules

    if webhook and not routing:
        raise click.UsageError("--webhook needs --routing")
    if webhook and not webhook.startswith(("http://", "https://")):
        raise click.UsageError("--webhook must be an http:// or https:// URL")
    found, manifests = load_catalog(contracts, consumers)
    if routing:
        note = "Give each receiver its integration, such as email_configs or slack_configs."
        document = alert_routing.routing(found, manifests, webhook)
    else:
        note = "Do not edit: generate it again when a contract or a consumer changes."
        document = {"groups": alert_rules.rule_groups(found, manifests, escalate_after)}
    click.echo(f"# From `covenant alerts`. {note}\n{_as_yaml(document)}".encode(), nl=False)


def _as_yaml(document: dict[str, Any]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def represent_text(self, text: str) -> yaml.ScalarNode:
            return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)

    Dumper.add_representer(str, Dumper.represent_text)
    return yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
