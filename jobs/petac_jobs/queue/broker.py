"""The Celery application. A message only wakes a worker: it may be lost or doubled without harm."""

import ssl

from celery import Celery

from petac_jobs.queue.files import Transport
from petac_jobs.settings.schema import Settings
from petac_jobs.store.folders import Folders

TASK = "petac.run_job"


def celery_app(settings: Settings) -> Celery:
    app = Celery("petac", set_as_current=False, fixups=[])
    app.conf.update(
        task_default_queue="petac",
        task_ignore_result=True,
        task_publish_retry=False,
        worker_prefetch_multiplier=1,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_channel_error_retry=True,
    )
    if settings.broker_url:
        options = {"socket_connect_timeout": 3, "socket_timeout": 10, "socket_keepalive": True, "max_retries": 0}
        app.conf.update(broker_url=settings.broker_url, broker_transport_options=options)
        if (
            settings.broker_url.startswith("rediss:") and "ssl_" not in settings.broker_url
        ):  # kombu's default is not to check the certificate
            app.conf.broker_use_ssl = {"ssl_cert_reqs": ssl.CERT_REQUIRED}
    else:
        folder = str(Folders(settings.data_dir).queue)
        app.conf.update(
            broker_url="filesystem://localhost",
            broker_transport=f"{Transport.__module__}:{Transport.__name__}",
            broker_transport_options={"data_folder_in": folder, "data_folder_out": folder, "polling_interval": 0.02},
        )
    return app
