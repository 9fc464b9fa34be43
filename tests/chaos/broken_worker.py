"""`covenant` with a worker that never writes its claims, to show that a campaign can fail."""

from covenant_stream import cli
from covenant_stream.kafka.delivery.claims import ClaimKeeper

if __name__ == "__main__":
    ClaimKeeper.write = lambda self: None
    cli.main()
