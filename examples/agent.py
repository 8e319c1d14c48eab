"""An agent that snapshots its files after every turn, and rewinds when a turn breaks them.

python examples/agent.py
"""

import tempfile
from pathlib import Path

import anyio

import asyncret

SESSION = "session-1"
TURNS = [
    {"app.py": "total = 1\n"},
    {"app.py": "total = 2\n"},
    {"app.py": "total = 3\n", "notes.py": "# three\n"},
    {"app.py": "total = (\n", "scratch.py": "# half done\n"},
    {"notes.py": "# finished\n"},
]


def list_tracked_files(workspace):
    return {path.name: path for path in workspace.glob("*.py")}


def is_broken(workspace):
    try:
        for name, path in list_tracked_files(workspace).items():
            compile(path.read_text(), name, "exec")
    except SyntaxError:
        return True
    return False


async def rewind(history, workspace, boundary_id):
    async with history.restore(SESSION, boundary_id) as boundary:
        await boundary.to_folder(workspace, overwrite=True)
    for name, path in list_tracked_files(workspace).items():
        if name not in boundary.names:
            path.unlink()


async def run_agent(target, workspace):
    async with asyncret.open(target) as store, store.history(keep=3) as history:
        last_good = None
        for turn, edits in enumerate(TURNS, 1):
            for name, text in edits.items():
                (workspace / name).write_text(text)
            commit = await history.commit(SESSION, list_tracked_files(workspace), id=f"turn-{turn}")
            if is_broken(workspace):
                await rewind(history, workspace, last_good)
                print(f"{commit.id} broke the code: back to {last_good}")
            else:
                last_good = commit.id
        print("boundaries:", *(boundary.id for boundary in await history.boundaries(SESSION)))
        print("files:", *sorted(list_tracked_files(workspace)))
        print("app.py began as:", (await history.first_version(SESSION, "app.py")).decode().strip())
        print("app.py is now:", (workspace / "app.py").read_text().strip())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as target, tempfile.TemporaryDirectory() as workspace:
        anyio.run(run_agent, target, Path(workspace))
