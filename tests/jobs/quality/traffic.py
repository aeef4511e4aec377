"""Simulated requests with a daily rhythm and a model's rollout, in which a feature can go missing."""

import math
import random

COUNTRIES = {"US": 40, "IN": 25, "DE": 15, "BR": 12, "JP": 8}
FIELDS = {"country": "string", "scene": "string", "model": "string", "user_age": "float", "price": "float"}
FIELDS |= {"history": "int", "device": "string"}


def simulate(start_ms, minutes, per_minute, is_missing, seed=1):
    """The requests and the clicks. `is_missing` takes the minute and a request, and is about its user_age."""
    dice, requests, clicks = random.Random(seed), [], []
    for minute in range(minutes):
        count = round(per_minute * (1 + 0.4 * math.sin(minute / 1440 * 2 * math.pi)))
        for at in range(count):
            request = {
                "key": f"{minute}-{at}",
                "ts": start_ms + minute * 60_000 + at * 60_000 // count,
                "country": dice.choices(list(COUNTRIES), COUNTRIES.values())[0],
                "scene": dice.choice(["feed", "feed", "search"]),
                "model": "v8" if minute > minutes / 3 and dice.random() < 0.5 else "v7",
                "user_age": dice.gauss(35, 10) if dice.random() < 0.97 else None,
                "price": dice.lognormvariate(3, 1),
                "history": [dice.randrange(1000) for _ in range(dice.randrange(5))],
                "device": dice.choice(["ios", "android", "web", None]),
            }
            if is_missing(minute, request):
                del request["user_age"]
            requests.append(request)
            if dice.random() < (0.2 if request["scene"] == "search" else 0.1):
                key = request["key"] if dice.random() < 0.98 else f"lost-{request['key']}"
                clicks.append({"key": key, "ts": request["ts"] + 2000})
    return requests, clicks
