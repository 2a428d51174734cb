"""Write the NumPy files that the tests read. Each array holds 0 to 23 in the shape [2, 3, 4]."""

from pathlib import Path

import numpy as np


def main() -> None:
    folder = Path(__file__).parent
    counting = np.arange(24).reshape(2, 3, 4)
    np.save(folder / "f32.npy", counting.astype("<f4"))
    np.save(folder / "f64_big_fortran.npy", np.asfortranarray(counting.astype(">f8")))
    with (folder / "i16_version3.npy").open("wb") as file:
        np.lib.format.write_array(file, counting.astype(">i2"), version=(3, 0))
    np.savez_compressed(
        folder / "mixed.npz",
        f16=counting.astype("<f2"),
        u8=np.asfortranarray(counting.astype("u1")),
        names=np.array(["cat", "dog"]),
    )


if __name__ == "__main__":
    main()
