"""Fetches scattered rows of a table that is spread over all ranks, with one batch per owner.

mpirun -n 4 python sparse_rows.py
"""

import numpy as np

import onesided

ROWS_PER_RANK, WIDTH, WANTED = 10_000, 8, 1_000


def main(world: onesided.World) -> None:
    with world.allocate(ROWS_PER_RANK * WIDTH, np.float32) as table:
        # Each row is filled with its own number.
        mine = world.rank * ROWS_PER_RANK + np.arange(ROWS_PER_RANK)
        table.local.reshape(-1, WIDTH)[:] = mine[:, np.newaxis]

        wanted = np.random.default_rng(world.rank).integers(world.size * ROWS_PER_RANK, size=WANTED)
        owners, positions = np.divmod(wanted, ROWS_PER_RANK)
        rows = np.empty((WANTED, WIDTH), np.float32)
        with table.fence() as epoch:
            for owner in range(world.size):
                slots = np.flatnonzero(owners == owner)
                local, remote = slots * WIDTH, positions[slots] * WIDTH
                batch = table.prepare(owner, local, remote, np.full(len(slots), WIDTH), rows.size)
                epoch.get_batch(batch, rows)

    if not (rows == wanted[:, np.newaxis]).all():
        raise SystemExit(f"rank {world.rank} fetched wrong rows")
    if world.rank == 0:
        print(f"each of {world.size} ranks fetched {WANTED} rows")


if __name__ == "__main__":
    with onesided.init() as world:
        main(world)
