"""Prometheus metrics. Those about jobs are read from the table, so they cover every worker and survive a restart."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select

from petac_jobs.queue.broker import live_workers
from petac_jobs.site import Site
from petac_jobs.store.folders import MB
from petac_jobs.store.tables import Delivery, DeliveryStatus, Job, Status
from petac_models.calibration import all_calibrations
from petac_service.dependencies import SiteDep

PROCESS = CollectorRegistry()
REQUESTS = Histogram("petac_http_request_seconds", "HTTP requests", ["route", "status"], registry=PROCESS)
INSTANCES = Counter("petac_instances", "Instances sent by STOW-RS and C-STORE", ["via", "outcome"], registry=PROCESS)

router = APIRouter(tags=["monitoring"])


@dataclass
class TableCollector(Collector):
    """Reads the metrics of jobs, deliveries, workers and the disk at each scrape."""

    site: Site

    def collect(self) -> Iterator[Metric]:
        with self.site.db.read() as session:
            jobs = dict(session.execute(select(Job.status, func.count()).group_by(Job.status)).all())
            by_state = Delivery.destination, Delivery.status
            deliveries = {
                row[:2]: row[2] for row in session.execute(select(*by_state, func.count()).group_by(*by_state))
            }
            run_s = session.scalar(
                select(func.sum(Job.finished_at - Job.started_at)).filter_by(status=Status.SUCCEEDED)
            )
            oldest = session.scalar(select(func.min(Job.due_at)).filter_by(status=Status.QUEUED))
            workers = len(live_workers(session))
        by_status = GaugeMetricFamily("petac_jobs", "Jobs", labels=["status"])
        for status in Status:
            by_status.add_metric([status], jobs.get(status, 0))
        yield by_status
        by_destination = GaugeMetricFamily("petac_deliveries", "Deliveries", labels=["destination", "status"])
        for name in {*self.site.settings.destinations, *(name for name, _ in deliveries)}:
            for state in DeliveryStatus:
                by_destination.add_metric([name, state], deliveries.get((name, state), 0))
        yield by_destination
        yield SummaryMetricFamily("petac_job_seconds", "Jobs that succeeded", jobs.get(Status.SUCCEEDED, 0), run_s or 0)
        waited_s = max(time.time() - oldest, 0) if oldest else 0
        yield GaugeMetricFamily("petac_queue_wait_seconds", "How long the oldest queued job has waited", waited_s)
        yield GaugeMetricFamily("petac_workers", "Workers whose models passed the self-test", workers)
        yield GaugeMetricFamily("petac_disk_free_bytes", "In the data folder", self.site.folders.free_mb() * MB)
        labels = ["calibration", "scanner", "tracer"]
        drift = GaugeMetricFamily("petac_calibration_drift", "1 while a drift holds deliveries", labels=labels)
        for one in all_calibrations(self.site.settings.data_dir):
            if one.accepted:
                drift.add_metric([one.setup.id, one.scanner.serial, one.tracer or "any"], not one.in_force)
        yield drift


@router.get("/metrics")
def metrics(site: SiteDep) -> Response:
    """Returns the metrics in Prometheus' text format."""
    text = generate_latest(PROCESS) + generate_latest(TableCollector(site))
    return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
