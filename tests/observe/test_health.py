"""Which loops' troubles are the process's."""

from covenant_stream.observe.health import PAUSED, RUNNING, SET_ASIDE, STALL_SECONDS, Health, Probe


def worker(**probes):
    health = Health()
    health.supervisor, health.probes = Probe(), probes
    health.supervisor.report(RUNNING)
    return health


def test_readiness_waits_for_a_first_start_but_not_for_later_trouble():
    first, added = Probe(isolated=True), Probe(isolated=True, awaited=False)
    health = worker(first=first, added=added)
    assert not health.readiness()[0]
    first.report(PAUSED, "the registry is slow")
    assert health.readiness() == (True, ["added: starting", "first: the registry is slow"])
    first.isolated = False
    assert not health.readiness()[0]


def test_a_worker_with_every_route_set_aside_is_alive_but_not_ready():
    health = worker(only=(probe := Probe(isolated=True)))
    probe.report(SET_ASIDE, "no topic")
    probe.facts, probe.last_beat = {"failures": 1}, probe.last_beat - 2 * STALL_SECONDS
    assert (health.readiness(), health.stalled()) == ((False, ["only: no topic"]), [])


def test_an_isolated_stall_fails_liveness_only_when_no_route_turns():
    health = worker(a=Probe(isolated=True), b=Probe(isolated=True))
    health.probes["a"].last_beat -= 2 * STALL_SECONDS
    assert (health.stalled(), health.as_json()["routes"][0]["state"]) == ([], "stalled")
    health.probes["b"].last_beat -= 2 * STALL_SECONDS
    assert len(health.stalled()) == 2
