"""An Alertmanager configuration that sends each alert of `alert_rules` to whom its labels name."""

from collections.abc import Iterable, Sequence
from typing import Any

from covenant_stream.contract.model import Contract
from covenant_stream.contract.wording import printable
from covenant_stream.evolution.consumers import consumers_of
from covenant_stream.evolution.manifests import Manifest

UNOWNED = "unowned"


def routing(
    contracts: Sequence[Contract], manifests: Sequence[Manifest], webhook: str | None
) -> dict[str, Any]:
    """Without a `webhook` the receivers are empty, to be filled in."""
    consumers = [consumer for contract in contracts for consumer in consumers_of([contract], manifests)]
    escalations = _names(contract.escalation for contract in contracts)
    owners = _names(
        [*(contract.owner for contract in contracts), *(consumer.owner for consumer in consumers)]
    )
    # The first route that matches wins, and an escalated alert has an owner too.
    addressees = [*(("escalation", name) for name in escalations), *(("owner", name) for name in owners)]
    return {
        "route": {
            "receiver": UNOWNED,
            "group_by": ["alertname", "contract", "topic"],
            "routes": [{"matchers": [_matcher(label, name)], "receiver": name} for label, name in addressees],
        },
        "inhibit_rules": [
            {
                "source_matchers": ['alertname="CovenantBreakerOpen"'],
                "target_matchers": ['alertname=~"CovenantSilent|CovenantStale"'],
                "equal": ["contract", "topic"],
            }
        ],
        "receivers": [
            {"name": name}
            | ({"webhook_configs": [{"url": webhook, "send_resolved": True}]} if webhook else {})
            for name in dict.fromkeys([UNOWNED, *escalations, *owners])
        ],
    }


def _names(addresses: Iterable[str | None]) -> list[str]:
    return sorted({printable(address) for address in addresses if address})


def _matcher(label: str, value: str) -> str:
    return '{}="{}"'.format(label, value.replace("\\", "\\\\").replace('"', '\\"'))
