"""Signs in to Amazon MSK with IAM, whose tokens go by OAUTHBEARER."""

import logging
import time
from typing import Any

from covenant_stream.errors import CovenantError, import_extra

log = logging.getLogger(__name__)

MECHANISM = "AWS_MSK_IAM"
REGION = "aws.region"
"""A value of sasl.mechanism and a property that are ours: librdkafka knows neither."""

_RETRY_SECONDS = 5


class Signer:
    """Each client asks for a token when it opens and before that expires, from a thread of its own."""

    def __init__(self, region: str) -> None:
        self._provider = import_extra("aws_msk_iam_sasl_signer.MSKAuthTokenProvider", "msk", MECHANISM)
        self._region = region
        # A client would hide the cause of a failure behind a timeout.
        self._sign()

    @property
    def properties(self) -> dict[str, Any]:
        return {"security.protocol": "SASL_SSL", "sasl.mechanism": "OAUTHBEARER", "oauth_cb": self._current}

    def _current(self, _config: str | None) -> tuple[str, float]:
        if time.time() > self._renew_at:
            try:
                self._sign()
            except CovenantError as error:
                # A client cannot open without a token, and the last one may be good for minutes more.
                log.warning("%s. Trying again", error)
                return self._token[0], time.time() + _RETRY_SECONDS
        return self._token

    def _sign(self) -> None:
        try:
            token, expiry_ms = self._provider.generate_auth_token(self._region)
        except Exception as error:
            # The signer does not check that it found credentials, and trips over their absence.
            reason = "no AWS credentials were found" if isinstance(error, AttributeError) else error
            raise CovenantError(f"cannot get a token for Amazon MSK: {reason}") from error
        self._token: tuple[str, float] = (token, expiry_ms / 1000)
        self._renew_at: float = (time.time() + expiry_ms / 1000) / 2
