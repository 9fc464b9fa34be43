"""A judge that stays up: reload, the breaker, the shadow and the pipe."""
