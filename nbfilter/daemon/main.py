"""Startup: validates the settings, acquires the lock and the sockets, and runs the supervisor."""

import logging
import multiprocessing
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nbfilter.config import Config
from nbfilter.daemon import listeners, systemd, workers
from nbfilter.daemon.listeners import MAIL_LISTENERS, METRICS, PROXY, WEB, get_bound_address
from nbfilter.daemon.lock_file import DaemonStatus, acquire_daemon_lock
from nbfilter.daemon.supervisor import Worker, supervise_workers
from nbfilter.errors import ConfigError
from nbfilter.filter import Filter
from nbfilter.imap.state_files import delete_account_statuses
from nbfilter.rules import RuleSet
from nbfilter.smtp import validate_proxy_settings
lazy from nbfilter.daemon.metrics import WorkerMetrics

log = logging.getLogger(__name__)

_MAX_DEFAULT_WORKERS = 8


def _reload_rules(rule_set: RuleSet) -> bool:
    try:
        rule_set.reload()
    except ConfigError as error:
        log.error("keeping the old rules: %s", error)
        return False
    log.info("%s has loaded %d rules", multiprocessing.current_process().name, len(rule_set.rules))
    return True


def _create_workers(context: workers.WorkerContext, reload: Callable[[], bool]) -> list[Worker]:
    targets = {"retraining worker": workers.run_retraining_worker}
    if context.config.imap:
        targets["IMAP worker"] = workers.run_imap_worker
    if context.sockets.keys() & MAIL_LISTENERS:
        worker_count = context.config.proxy.workers or min(os.process_cpu_count() or 1, _MAX_DEFAULT_WORKERS)
        targets |= {f"mail worker {index + 1}": workers.run_mail_worker for index in range(worker_count)}
    metrics = {name: WorkerMetrics() for name in targets if METRICS in context.sockets}
    all_workers = [
        Worker(name, partial(run, context, metrics.get(name)), reload) for name, run in targets.items()
    ]
    create_non_essential = partial(Worker, reload=reload, is_essential=False)
    all_workers.append(create_non_essential("refit worker", partial(workers.run_refit_worker, context)))
    if WEB in context.sockets:
        all_workers.append(create_non_essential("review page", partial(workers.run_web_worker, context)))
    if metrics:
        heartbeats = {worker.name: worker.heartbeat for worker in all_workers}
        target = partial(workers.run_metrics_worker, context, [*metrics.values()], heartbeats)
        all_workers.append(create_non_essential(METRICS.name, target))
    return all_workers


def run_daemon(config: Config) -> int:
    """Run until SIGTERM or SIGINT, and return the exit status. Raise NBFilterError if startup fails."""
    multiprocessing.current_process().name = "the supervisor"
    inherited_sockets, addresses = systemd.get_inherited_sockets(), listeners.get_listen_addresses(config)
    if not (inherited_sockets or addresses or config.maildir.path or config.imap):
        raise ConfigError(
            "the proxy is off and there is no maildir to watch", hint="Give --listen, --maildir or --imap"
        )
    if inherited_sockets:
        addresses.pop(PROXY, None)
    else:
        validate_proxy_settings(config.proxy)
    listeners.validate_listeners(config)
    rule_set = RuleSet.from_config(config)
    reload = partial(_reload_rules, rule_set)
    with acquire_daemon_lock(config.state) as write_status:
        sockets = {listener: [listeners.bind_socket(address)] for listener, address in addresses.items()}
        if inherited_sockets:
            sockets[PROXY] = inherited_sockets
        # The settings do not show the address of a socket from systemd, of a host name, or of port 0.
        proxy_addresses = list(map(get_bound_address, sockets.get(PROXY, [])))
        for address in proxy_addresses:
            validate_proxy_settings(replace(config.proxy, listen=address))
        status = DaemonStatus(
            os.getpid(),
            ready=False,
            listen=" ".join(map(str, proxy_addresses)),
            relay=str(config.proxy.relay or "") if proxy_addresses else "",
            maildir=str(config.maildir.path or ""),
            services={
                item.name: str(get_bound_address(sockets[item][0])) for item in sockets if item is not PROXY
            },
        )
        delete_account_statuses(config.state)
        write_status(status)
        # Replay the training log once here, so that each worker only has to map the snapshot.
        Filter.from_config(config, rule_set).close()

        def report_ready() -> None:
            write_status(ready_status := status._replace(ready=True))
            log.info("ready: %s", ready_status)

        context = workers.WorkerContext(config, rule_set, sockets)
        exit_status = supervise_workers(_create_workers(context, reload), report_ready, reload)
    log.info("stopped")
    return exit_status
