"""NumPy's `.npz` archives of flat arrays."""

import zipfile
from pathlib import Path

import numpy as np

from dtjax.data.trajectories import Trajectories
from dtjax.errors import DtjaxError
from dtjax.readers.arrays import check_size, from_arrays
from dtjax.readers.hdf5 import with_d4rl_task
from dtjax.readers.names import Columns

PICKLE_REFUSAL = (
    "it holds a pickle, which can run code when opened; "
    "save plain numeric arrays with numpy.savez, or as HDF5."
)


def read_npz(path: Path, columns: Columns | None) -> Trajectories:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith(".pkl") for name in archive.namelist()):  # as torch.save writes
            raise DtjaxError(PICKLE_REFUSAL)
        check_size(sum(member.file_size for member in archive.infolist()))
    with np.load(path, allow_pickle=False) as arrays:
        try:
            return with_d4rl_task(from_arrays(arrays, columns), path)
        except ValueError as error:
            if "allow_pickle" in str(error):
                raise DtjaxError(PICKLE_REFUSAL) from error
            raise
