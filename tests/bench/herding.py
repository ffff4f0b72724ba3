"""A seeded grid in which a broker that has only old information places bursts of workunits.

The broker never hears of a start or an end from a CE, except through a snapshot and through the
mean run time of each campaign's finished workunits. Other people use the CEs as well.
"""

import heapq
import math
import random
import statistics
from collections import deque
from itertools import count

from gridkit.broker.chooser import Chooser
from gridkit.broker.match import Matcher
from gridkit.broker.table.resources import Resources
from gridkit.classad import ClassAd

REFRESH_SECONDS = 300
JOB = ClassAd()  # with the default Rank


class StaleBroker:
    """Upstream's way: the default Rank on the snapshot as it is, with ties drawn at random."""

    def __init__(self, snapshot):
        self.choose = Matcher(snapshot).choose

    def count(self, *_):
        pass


class RunTimes:
    def __init__(self):
        self.total = self.samples = 0

    def add(self, seconds):
        self.total += seconds
        self.samples += 1

    def mean(self, default):
        return self.total / self.samples if self.samples else default


class Cluster:
    """A first-come queue, which estimates its response time from the run times it has seen."""

    def __init__(self, name, slots, speed):
        self.name, self.slots, self.speed = name, slots, speed
        self.running, self.queue, self.seen = 0, deque(), RunTimes()

    def ad(self, usual_seconds):
        free = self.slots - self.running
        wait = (len(self.queue) + 1) * self.seen.mean(usual_seconds) / self.slots
        return ClassAd(
            {
                "GlueCEUniqueID": self.name,
                "GlueCEStateStatus": "Production",
                "GlueCEInfoTotalCPUs": self.slots,
                "GlueCEStateFreeCPUs": free,
                "GlueCEStateEstimatedResponseTime": 0 if free else round(wait),
            }
        )


class Simulation:
    """`load` is the busy share of all slots. Snapshots arrive `lag` seconds after they are taken.

    All that is left to chance is drawn before the broker acts, so each broker gets the same work.
    """

    def __init__(self, broker_class, seed, load, workunits, lag=0):
        self.broker_class, self.lag = broker_class, lag
        rng = random.Random(seed)
        self.clusters = {
            f"ce{n}": Cluster(f"ce{n}", round(2 ** rng.uniform(1, 7)), rng.uniform(0.7, 1.4))
            for n in range(rng.randint(6, 12))
        }
        capacity = sum(each.slots * each.speed for each in self.clusters.values())
        campaigns = [(60 * 2 ** rng.uniform(2, 6), RunTimes()) for _ in range(4)]
        self.usual_seconds = statistics.mean(mean for mean, _ in campaigns)
        self.events, self.order, self.now = [], count(), 0
        self.sent, self.waits, self.workunits = [], [], workunits
        others = rng.uniform(0.1, 0.4) * load
        moment = 0
        while workunits:
            size = min(workunits, 1 + int(rng.expovariate(1 / (0.3 * capacity))))
            mean, measured = rng.choice(campaigns)
            self.at(moment, self.burst, [run_time(rng, mean) for _ in range(size)], measured)
            moment += rng.expovariate(capacity * (load - others) / (size * mean))
            workunits -= size
        for cluster in self.clusters.values():
            rate, arrival = others * cluster.slots * cluster.speed / self.usual_seconds, 0
            while (arrival := arrival + rng.expovariate(rate)) < moment:
                self.at(arrival, self.enqueue, cluster, run_time(rng, self.usual_seconds), None)
        self.rng = rng

    def mean_wait(self):
        self.broker = self.broker_class(self.snapshot())
        self.at(REFRESH_SECONDS, self.publish)
        while len(self.waits) < self.workunits:
            self.now, _, action, arguments = heapq.heappop(self.events)
            action(*arguments)
        return statistics.mean(self.waits)

    def at(self, moment, action, *arguments):
        heapq.heappush(self.events, (moment, next(self.order), action, arguments))

    def snapshot(self):
        return Resources.from_ads([each.ad(self.usual_seconds) for each in self.clusters.values()])

    def publish(self):
        if len(self.sent) < self.workunits:
            self.at(self.now + self.lag, self.deliver, self.snapshot(), len(self.sent))
            self.at(self.now + REFRESH_SECONDS, self.publish)

    def deliver(self, snapshot, sent_before):
        self.broker = self.broker_class(snapshot)
        for ce, measured in self.sent[sent_before:]:
            self.broker.count(ce, 1, 1, measured.mean(0))

    def burst(self, run_times, measured):
        for seconds in run_times:
            ce, _ = self.broker.choose(JOB, self.rng)
            self.broker.count(ce, 1, 1, measured.mean(0))
            self.sent.append((ce, measured))
            self.enqueue(self.clusters[ce], seconds, measured)

    def enqueue(self, cluster, seconds, measured):
        cluster.queue.append((self.now, seconds / cluster.speed, measured))
        self.start_next(cluster)

    def start_next(self, cluster):
        if cluster.queue and cluster.running < cluster.slots:
            arrived, seconds, measured = cluster.queue.popleft()
            cluster.running += 1
            self.at(self.now + seconds, self.end, cluster, seconds, measured)
            if measured:
                self.waits.append(self.now - arrived)

    def end(self, cluster, seconds, measured):
        cluster.running -= 1
        cluster.seen.add(seconds)
        if measured:
            measured.add(seconds)
        self.start_next(cluster)


class Clairvoyance(Simulation):
    """For scale: each workunit joins the queue that holds the least work at that very moment."""

    def burst(self, run_times, measured):
        for seconds in run_times:
            self.sent.append(None)
            self.enqueue(min(self.clusters.values(), key=self.delay), seconds, measured)

    def publish(self):
        pass

    def delay(self, cluster):
        queued = self.usual_seconds + sum(seconds for _, seconds, _ in cluster.queue)
        return (cluster.running == cluster.slots) * queued / cluster.slots, self.rng.random()


def run_time(rng, mean, spread=0.6):
    return rng.lognormvariate(math.log(mean) - spread**2 / 2, spread)


def mean_waits(seed, load, workunits, lag=0):
    """In seconds: with the stale default Rank, and with the dispatcher's chooser."""
    brokers = (StaleBroker, Chooser)
    return [Simulation(each, seed, load, workunits, lag).mean_wait() for each in brokers]
