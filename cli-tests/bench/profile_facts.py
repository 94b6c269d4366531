"""Importing a million events, and whether other projects' events slow `gate` and `context`."""

import json
import random
import subprocess
import sys
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from measure import Cost, Figure, once, side_by_side

EVENTS = 1_000_000
# Each project has the same shape, so the small database is the large one's first project.
EVENTS_PER_PROJECT = 2_000
EVENTS_PER_SESSION = 100
START = datetime(2026, 10, 1, tzinfo=UTC)
ASKED_AT = "2026-10-20T00:00:00Z"
EMPTY_TABLES = [
    "project_members",
    "anamnese_opt_outs",
    "proposed_actions",
    "psychologist_hypotheses",
    "anamnese_queue",
    "anamnese_runs",
    "token_usage",
]
PYTHON_PASS = "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)"

Row = dict[str, object]


def named(kind: str, number: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{kind} {number}"))


def ulid(at: datetime, entropy: int) -> str:
    value = int(at.timestamp() * 1000) << 80 | entropy
    return "".join("0123456789ABCDEFGHJKMNPQRSTVWXYZ"[value >> shift & 31] for shift in range(125, -1, -5))


def events(total: int) -> Iterator[Row]:
    """In shuffled order, the hardest for an index. One in a hundred is an acceptance."""
    chance = random.Random(1)
    users = [named("user", number) for number in range(total // EVENTS_PER_PROJECT)]
    sessions = [named("session", number) for number in range(total // EVENTS_PER_SESSION)]
    for number in chance.sample(range(total), total):
        project, place = divmod(number, EVENTS_PER_PROJECT)
        session, offset = divmod(number, EVENTS_PER_SESSION)
        at = START + timedelta(minutes=10 * place + 1, milliseconds=project, microseconds=place % 1000)
        payload: Row = {"text": f"Message {number}: please list what is still open before the release."}
        if offset == 0:
            payload = {
                "hypothesisId": named("hypothesis", number),
                "projectId": named("project", project),
                "sujeito": users[project],
                "agenteAlvo": "planner",
                "hipotese": "Reads the summary before the details.",
                "sugestao": "Put the conclusion first.",
                "fatoDoPerfil": True,
            }
        yield {
            "id": ulid(at, chance.getrandbits(80)),
            "session_id": sessions[session],
            "seq": offset + 1,
            "type": "chat.message" if offset else "psychologist.hypothesis_accepted",
            "actor_kind": "agent" if offset % 2 else "user",
            "actor_id": "planner" if offset % 2 else users[project],
            "payload": payload,
            "created_at": at.isoformat(),
        }


def write_export(folder: Path, total: int) -> Path:
    projects, since = range(total // EVENTS_PER_PROJECT), START.isoformat()
    tables: dict[str, Iterable[Row]] = {name: [] for name in EMPTY_TABLES}
    tables["projects"] = ({"id": named("project", n), "workspace_id": named("space", n)} for n in projects)
    tables["workspace_members"] = (
        {"workspace_id": named("space", n), "user_id": named("user", n), "role": "owner", "created_at": since}
        for n in projects
    )
    tables["sessions"] = (
        {
            "id": named("session", n),
            "project_id": named("project", n * EVENTS_PER_SESSION // EVENTS_PER_PROJECT),
            "created_by": named("user", n * EVENTS_PER_SESSION // EVENTS_PER_PROJECT),
            "next_seq": EVENTS_PER_SESSION + 1,
            "created_at": since,
        }
        for n in range(total // EVENTS_PER_SESSION)
    )
    tables["session_events"] = events(total)
    folder.mkdir(parents=True)
    for name, rows in tables.items():
        with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    return folder


def first_import(binary: Path, export: Path, db: Path) -> Cost:
    db.unlink(missing_ok=True)
    return once([binary, "profile", "import", export, "--db", db])


def growth(command: list[str | Path], small: Path, large: Path, key: str, expected: int) -> Figure:
    # A query that found nothing would be quick too.
    for db in (small, large):
        found = json.loads(subprocess.check_output([*command, "--db", db, "--json"]))[key]
        if found != expected:
            raise RuntimeError(f"{command} gave {key} {found}, not {expected}")
    alone, crowded = side_by_side(31, *(partial(once, [*command, "--db", db]) for db in (small, large)))
    ratio = crowded.seconds / alone.seconds
    return Figure(
        f"`profile {command[2]}` on a project of {EVENTS_PER_PROJECT:,} events, among {EVENTS:,}",
        f"{ratio:.2f}x its time alone ({crowded.seconds * 1000:.1f} ms, {alone.seconds * 1000:.1f} ms)",
    )


def figures(binary: Path, scratch: Path) -> list[Figure]:
    small, large = scratch / "profile-small.db", scratch / "profile-large.db"
    first_import(binary, write_export(scratch / "profile-small", EVENTS_PER_PROJECT), small)
    export = write_export(scratch / "profile-large", EVENTS)
    ours, python = side_by_side(
        3,
        partial(first_import, binary, export, large),
        partial(once, [sys.executable, "-c", PYTHON_PASS, export / "session_events.jsonl"]),
    )
    ratio, work = ours.seconds / python.seconds, f"`profile import` of {EVENTS:,} shuffled events"
    project = ["--project", named("project", 0)]
    gate: list[str | Path] = [binary, "profile", "gate", *project, "--at", ASKED_AT]
    context: list[str | Path] = [binary, "profile", "context", *project, "--user", named("user", 0)]
    return [
        Figure(
            work, f"{ratio:.2f}x a Python `json.loads` pass ({ours.seconds:.1f} s, {python.seconds:.1f} s)"
        ),
        Figure(f"{work}, memory", f"{ours.peak_mib:.0f} MiB"),
        growth(gate, small, large, "window_events", EVENTS_PER_PROJECT),
        growth(context, small, large, "total", EVENTS_PER_PROJECT // EVENTS_PER_SESSION),
    ]
