"""The full campaign: python -m tests.chaos [--records N] [--faults N] [--delivery MODE]"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from random import Random

from tests.chaos.campaign import BROKEN_WORKER, BROKER_FAULTS, WORKER, WORKER_FAULTS, Campaign
from tests.support.kafka_broker import Broker, KafkaUnavailable
from tests.support.kafka_client import Kafka
from tests.support.kafka_orders import DELIVERIES


def schedule(count, seed):
    """Every kind in each dozen, in a random order, so that the number of workers stays near three."""
    dozen, random = [*WORKER_FAULTS, *WORKER_FAULTS, *BROKER_FAULTS], Random(seed)
    faults = (fault for kinds in cycle([dozen]) for fault in random.sample(kinds, len(kinds)))
    return list(islice(faults, count))


def main():
    parser = argparse.ArgumentParser(
        description="Run workers on real Kafka through faults, and check the result."
    )
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--delivery", choices=DELIVERIES, help="default: one campaign for each")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--broken", action="store_true", help="use a worker that forgets its claims")
    options = parser.parse_args()
    report = partial(print, flush=True)
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    report(f"logs are in {folder}, which is kept if the campaign fails")
    command = BROKEN_WORKER if options.broken else WORKER
    failed = False
    with Broker(folder / "kafka", heap="1g") as broker:
        for delivery in [options.delivery] if options.delivery else DELIVERIES:
            campaign = Campaign(
                Kafka(broker.address), folder, delivery, options.seed, broker, command, report
            )
            problems = campaign.run(
                options.records, schedule(options.faults, options.seed), count_with_java=True
            )
            report(f"{delivery}: {f'FAILED: {dict(problems)}' if problems else 'passed'}")
            failed |= bool(problems)
    if not failed:
        shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KafkaUnavailable as reason:
        sys.exit(str(reason))
