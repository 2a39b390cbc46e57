"""Running a saved model: back ends, streaming prediction, tiling, inputs and result files."""
