"""Train on Parquet files that hold several times the memory that the process may use. This needs PyArrow.

It writes its own files to a temporary folder. The cap is one that Linux enforces: an allocation beyond it fails.
"""

import argparse
import os
import resource
import tempfile
from collections.abc import Iterator
from pathlib import Path

# The cap also counts memory that is reserved and never touched: a gigabyte for Arrow's own allocator, and buffers for
# every core in NumPy's BLAS. Without a cap of this kind, neither setting is needed.
os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system", OPENBLAS_NUM_THREADS="1")

import fusedmlp as fm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

Chunk = tuple[NDArray[np.float32], NDArray[np.bool_]]
FEATURES = [f"x{i}" for i in range(64)]
CHUNK_ROWS, CHUNKS_PER_FILE = 16_384, 16
FILE_MIB = CHUNKS_PER_FILE * CHUNK_ROWS * len(FEATURES) * 4 // 2**20


def make_rows(generator: np.random.Generator) -> Chunk:
    """Draw a chunk whose label no linear model can predict."""
    X = 2 * generator.random((len(FEATURES), CHUNK_ROWS), np.float32).T - 1
    return X, X[:, 0] * X[:, 1] > X[:, 2] * X[:, 3]


def write_file(path: Path, generator: np.random.Generator) -> None:
    """Write one file, with a row group for each chunk."""
    schema = pa.schema([*((name, pa.float32()) for name in FEATURES), ("label", pa.bool_())])
    with pq.ParquetWriter(path, schema, use_dictionary=False, compression="none") as writer:
        for _ in range(CHUNKS_PER_FILE):
            X, y = make_rows(generator)
            writer.write_table(pa.table([*X.T, y], schema=schema))


def read_chunks(paths: list[Path]) -> Iterator[Chunk]:
    """Yield the files' rows, a row group at a time."""
    for path in paths:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, use_threads=False)
                yield np.column_stack([table[name] for name in FEATURES]), table["label"].to_numpy()


def main(data_mib: int, cap_mib: int, epochs: int) -> None:
    """Cap the memory, write the files, and train on them."""
    resource.setrlimit(resource.RLIMIT_DATA, (cap_mib * 2**20, cap_mib * 2**20))
    generator = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"part-{i}.parquet") for i in range(-(-data_mib // FILE_MIB))]
        for path in paths:
            write_file(path, generator)
        n_rows = sum(pq.read_metadata(path).num_rows for path in paths)
        print(f"{n_rows:,} rows in {sum(path.stat().st_size for path in paths) / 2**20:,.0f} MiB of files")

        net = fm.Network([len(FEATURES), 32, 2], seed=0)
        optimizer = fm.Adam(fm.schedules.Cosine(0.01, epochs=epochs))
        trainer = fm.Trainer(net, optimizer=optimizer, batch_size=256, seed=0, n_threads=1)
        trainer.fit(lambda: read_chunks(generator.permutation(paths)), epochs=epochs, n_rows=n_rows)

    X, y = make_rows(generator)
    print(f"Accuracy on new rows: {np.mean(net.predict(X).argmax(axis=1) == y):.1%}")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:,.0f} MiB, capped at {cap_mib}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-mib", type=int, default=2048)
    parser.add_argument("--cap-mib", type=int, default=256)
    parser.add_argument("--epochs", type=int, default=2)
    main(**vars(parser.parse_args()))
