"""Runs simulations of a peer, and caches the scores because the peers are slow."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.peers.peer import Peer
from benchmarks.runs import read_step_messages
from nbfilter.evaluation.simulation import (
    ScoredMessage,
    SimulationOptions,
    SimulationResult,
    SimulationStep,
    run_simulation,
)


def run_peer(
    peer: type[Peer], steps: Sequence[SimulationStep], cache_directory: Path | None
) -> SimulationResult:
    """Simulate `steps` with `peer`, or load the result from `cache_directory` if it is there.

    The cache key covers the peer's version, the messages and their order, but not the peer's settings.
    """
    cache_path = (
        cache_directory / f"{peer.name}-{_compute_cache_key(peer.get_title(), steps)}.json"
        if cache_directory
        else None
    )
    if cache_path and cache_path.exists():
        trained_count, scores = json.loads(cache_path.read_text())
        scored = zip((step for step in steps if step.is_scored), scores, strict=True)
        return SimulationResult(
            [ScoredMessage(step.location, step.label, peer.create_result(score)) for step, score in scored],
            trained_count,
        )
    with peer() as classifier:
        simulation = run_simulation(classifier, read_step_messages(steps, peer.name), SimulationOptions())
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = cache_path.with_suffix(".partial")
        scores = [message.result.score for message in simulation.scored_messages]
        temporary_path.write_text(json.dumps([simulation.trained_count, scores]))
        temporary_path.replace(cache_path)
    return simulation


def _compute_cache_key(title: str, steps: Sequence[SimulationStep]) -> str:
    digest = hashlib.sha256(title.encode())
    for step in steps:
        raw = step.location.read()
        digest.update(f"{step.training_label} {step.is_scored} {len(raw)}\n".encode() + raw)
    return digest.hexdigest()[:16]
