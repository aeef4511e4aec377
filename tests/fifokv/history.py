"""Every write made to a store, from which follows what it may hold after a crash."""

from dataclasses import dataclass, field, replace

from tests.fifokv.stores import SECOND

TTL_MS = 1000
TABLES = ("a", "b")


@dataclass
class History:
    writes: list = field(default_factory=list)
    """(table, key, value or None for a delete, time_ms), each noted before it is tried."""
    returned: int = 0
    flushed: int = 0
    clock_ms: int = 0

    def put(self, store, name, items, age_ms=0):
        time_ms = self.clock_ms - age_ms
        self.writes += [(name, key, value, time_ms) for key, value in items]
        table(store, name).put_many(items, times_ms=[time_ms] * len(items))
        self.returned = len(self.writes)

    def delete(self, store, name, key):
        self.writes.append((name, key, None, 0))
        table(store, name).delete(key)
        self.returned = len(self.writes)

    def flush(self, store):
        store.flush()
        self.flushed = self.returned

    def advance(self, store, by_ms):
        self.clock_ms += by_ms
        for name in TABLES:
            table(store, name).set_clock(self.clock_ms)

    def now(self):
        return replace(self, writes=list(self.writes))

    def check(self, store, certain):
        """Each key holds the last of the first `certain` writes, or a later one. Expired ones may be gone."""
        allowed = {}
        for number, (name, key, value, time_ms) in enumerate(self.writes):
            outcomes = {value, None} if time_ms + TTL_MS < self.clock_ms else {value}
            earlier = set() if number < certain else allowed.get((name, key), {None})
            allowed[name, key] = earlier | outcomes
        held = {(name, key): value for name in store.table_names() for key, value in store.table(name).scan()}
        assert held.keys() <= allowed.keys()
        for place, outcomes in allowed.items():
            assert held.get(place) in outcomes, place


def table(store, name):
    return store.table(name, SECOND, own_clock=True)


def random_step(history, store, random):
    name, roll = random.choice(TABLES), random.random()
    keys = [b"%d" % random.randrange(25) for _ in range(random.randint(1, 3))]
    if roll < 0.6:
        items = [(key, random.randbytes(random.choice([0, 30, 700, 4000, 9000]))) for key in keys]
        # An overwrite with an older time expires first, and must still hide what it replaced.
        history.put(store, name, items, age_ms=random.choice([0, 0, 900]))
    elif roll < 0.72:
        history.delete(store, name, keys[0])
    elif roll < 0.82:
        history.flush(store)
    else:
        history.advance(store, random.randrange(600))
        table(store, name).expire()
